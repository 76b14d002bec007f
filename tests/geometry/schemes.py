"""Integrators and optimisers, with the properties that each is known to have."""

V, S, C, R, Y = "volume_preserving", "symplectic", "conformal", "reversible", "symmetric"
ALL = (V, S, C, R, Y)
RELATIVISTIC = "p/sqrt(1 + dot(p, p))"


def splitting(weights, velocity="p", force="grad(q)", declared=""):
    """Leapfrog steps in a row, of sizes eta times each weight."""
    steps = (
        f"p = p - {w}*eta/2*{force}; q = q + {w}*eta*({velocity}); p = p - {w}*eta/2*{force}"
        for w in weights
    )
    return "\n".join([declared, *steps])


def implicit(dq, dp, declared=""):
    return f"{declared}\nweights q; a = {dq}; b = {dp}; q = q + eta*a; p = p + eta*b"


RUNGE_KUTTA = """
weights q
a1 = p; b1 = -grad(q)
a2 = p + eta/2*b1; b2 = -grad(q + eta/2*a1)
a3 = p + eta/2*b2; b3 = -grad(q + eta/2*a2)
a4 = p + eta*b3; b4 = -grad(q + eta*a3)
q = q + eta/6*(a1 + 2*a2 + 2*a3 + a4)
p = p + eta/6*(b1 + 2*b2 + 2*b3 + b4)
"""

# The rule, what holds (all else is refuted), and the conformal factor if it is not 1.
SCHEMES = {
    "leapfrog": ("leapfrog", ALL),
    "drift first": ("b = b + eta/2*a; a = a - eta*grad(b); b = b + eta/2*a; state a, b", ALL),
    "Kepler": ("dp/dt = -q/norm(q)^3; dq/dt = p", ALL),
    "symplectic Euler": ("symplectic_euler", (V, S, C)),
    "heavy ball": ("heavy_ball", (C,), "mu"),
    "Nesterov": ("nesterov", ()),
    "Runge-Kutta": (RUNGE_KUTTA, ()),
    "clipped force": (splitting("1", force="clip(grad(q), -c, c)"), (V, R, Y)),
    "any force": (splitting("1", force="F(q)", declared="function F"), (V, R, Y)),
    "force gradient": (splitting("1", force="(grad(q) - eta^2/12*hess(q) @ grad(q))"), ALL),
    "Yoshida": (splitting(["1/(2 - 2^(1/3))", "(1 - 2/(2 - 2^(1/3)))", "1/(2 - 2^(1/3))"]), ALL),
    "long palindrome": (splitting([f"w{abs(i)}" for i in range(-12, 13)]), ALL),
    "no palindrome": (splitting("ab"), (V, S, C)),
    "mass matrix": (splitting("aba", "inv(M) @ p", declared="matrix M"), ALL),
    "diagonal mass": (splitting("1", "p/m", declared="vector m"), ALL),
    "relativistic": (splitting("aba", RELATIVISTIC), ALL),
    "relativistic, with a mass": (
        splitting("1", "inv(M) @ p/sqrt(1 + dot(p, inv(M) @ p))", declared="matrix M"),
        ALL,
    ),
    "odd velocity": (splitting("aba", "tanh(p)"), ALL),
    "any kinetic energy": (splitting("aba", "grad(K, p)", declared="potential K"), (V, S, C, Y)),
    "preconditioned force": (splitting("1", force="(M @ grad(q))", declared="matrix M"), (V, R, Y)),
    "change of coordinates": ("matrix M; q = M @ q; p = inv(M) @ p", (V, S, C)),
    "damped leapfrog": (
        "weights q; p = exp(-g*eta/2)*p - eta/2*grad(q); q = q + eta*p\n"
        "p = exp(-g*eta/2)*(p - eta/2*grad(q))",
        (C, Y),
        "exp(-eta*g)",
    ),
    "relativistic descent": ("relativistic_gd", (C,), "mu"),
    "scheduled momentum": ("v = k/(k + 3)*v - eta*grad(h); h = h + v", (C,), "k/(3 + k)"),
    "exchange": ("x = q; q = p; p = x", (V, C, Y), "-1"),
    "implicit midpoint": (implicit("(p + next(p))/2", "-grad((q + next(q))/2)"), ALL),
    "implicit midpoint, any kinetic energy": (
        implicit("grad(K, (p + next(p))/2)", "-grad((q + next(q))/2)", "potential K"),
        (V, S, C, Y),
    ),
    "trapezoidal": (implicit("(p + next(p))/2", "-(grad(q) + grad(next(q)))/2"), (R, Y)),
    "implicit Euler": (implicit("next(p)", "-grad(next(q))"), ()),
    "Hamiltonian flow": (f"weights q; dq/dt = {RELATIVISTIC}; dp/dt = -grad(q)", ALL),
    "damped flow": ("damped_flow", (C, Y), "exp(-gamma*t)"),
    "flow with a force that is no gradient": ("dh/dt = v; dv/dt = -tanh(grad(h))", (V, R, Y)),
}
