"""A certificate as files: JSON, arrays and a report. Reading them runs no code."""

import json
import math
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pbverify import __version__
from pbverify.certification.certificate import Assumption, Certificate
from pbverify.certification.predictor import Predictor
from pbverify.certification.request import Request, Untraced, read_models
from pbverify.certification.store import folder as names
from pbverify.certification.store.freezing import Arrays, freeze_origin, freeze_settings
from pbverify.data.archive import pack, unpack
from pbverify.data.dataset import Dataset, Features, TableColumn, digest
from pbverify.data.sources import is_path
from pbverify.errors import InputError
from pbverify.models.model import FlatModel, Model
from pbverify.models.native import view_of_model

FORMAT, VERSION = "pbverify certificate", 2

Record = dict[str, Any]

_LIBRARIES = ("jax", "jaxlib", "numpy", "python-flint", "sympy")


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"pbverify": __version__, "python": platform.python_version(), **libraries}


def describe(request: Request) -> tuple[Record, Arrays]:
    """The request, less its rows, and the arrays among its settings."""
    settings, arrays = freeze_settings(request.settings, request.rule)
    rule = request.rule
    described = {
        "origin": freeze_origin(request.rule),
        "code": {"reference": rule.reference} if isinstance(rule, Untraced) else None,
        "models": None if request.own_model else list(request.models),
        "data": {
            **asdict(request.source),
            "rows": len(request.data),
            "labelled": request.data.labelled,
            "normalize": request.data.normalize,
            "digests": request.data.digests(),
        },
        "settings": settings,
    }
    return described, arrays


def fingerprint(request: Request, described: Record, arrays: Arrays) -> dict[str, str]:
    """Equal for requests that are one attempt, wherever the data file now lies."""
    data = described["data"]
    return {
        "rule": digest(request.rule.text, described["origin"]),
        "model": digest(described["models"], *_traced_model(request)),
        "data": digest(data["digests"], data["labelled"], data["normalize"]),
        "settings": digest(described["settings"], digest_of(arrays), *_centre(request)),
    }


def _centre(request: Request) -> list[object]:
    model, from_params = request.own_model, isinstance(request.settings.centre, str)
    return [FlatModel(model).values()] if model and from_params else []


def _traced_model(request: Request) -> list[object]:
    """What a user's own functions compute, constants included."""
    model, data = request.own_model, request.data
    if model is None:
        return []
    flat = FlatModel(model)
    try:
        batch = jax.numpy.asarray(data.x.values[:1]), jax.numpy.asarray(data.y[:1])

        def both(weights: Any) -> Any:
            row = batch[0][0], batch[1][0]
            trained = flat.objective(weights, batch, jax.random.key(0))
            return trained, model.loss(flat.unflatten(weights), *row)

        traced = jax.make_jaxpr(both)
        program = traced(np.zeros(flat.size))
        constants = [np.asarray(constant) for constant in program.consts]
    except Exception:  # the user's code can raise anything, and the run itself reports it
        return [flat.shapes]
    return [re.sub(r"0x[0-9a-f]+", "", str(program.jaxpr)), *constants]


def digest_of(arrays: Arrays) -> str:
    return digest(*(part for name in sorted(arrays) for part in (name, arrays[name])))


def digest_of_page(page: bytes) -> str:
    """It ignores the kind of line end, which version control may change."""
    return digest(page.decode(errors="replace").splitlines())


def result_of(certificate: Certificate) -> Record:
    """What the run gave, as against what was asked of it."""
    predictor = certificate._predictor
    return {
        "certificate": certificate.to_dict(),
        "formula": certificate._formula,
        "risk_name": certificate.risk_name,
        "story": [list(entry) for entry in certificate.story],
        "model": predictor and predictor.to_dict(),
        "history": certificate.history,
        "found": certificate._found,
    }


def files_of(
    certificate: Certificate,
    request: Request,
    run: Record,
    settings: Arrays,
    folder: Path,
) -> dict[str, bytes]:
    from pbverify.report.page import html_report  # loads Matplotlib

    archives = {names.WEIGHTS: certificate._arrays, names.SETTINGS: settings}
    if is_path(name := request.source.name) and name:
        run = run | {"data": run["data"] | {"paths": _paths(name, folder)}}
    files = {name: pack(arrays) for name, arrays in archives.items() if arrays}
    if request.source.name is None:
        files[names.ROWS] = pack(_freeze_rows(request.data))
    record = {
        "format": FORMAT,
        "version": VERSION,
        "rule": request.rule.text,
        **result_of(certificate),
        "run": run,
        "versions": versions(),
    }
    report = html_report(record).encode(errors="replace")  # a file's name may not be Unicode
    record["digests"] = {name: digest_of(arrays) for name, arrays in archives.items() if arrays}
    record["digests"][names.REPORT] = digest_of_page(report)
    text = json.dumps(record, indent=2, allow_nan=False)
    return files | {
        names.REPORT: report,
        names.RECORD: f"{text}\n".encode(),
    }


def read_record(path: Any) -> tuple[Path, Record]:
    """From a run's folder, or the path of its JSON file."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"give the folder that a run was written to, not {type(path).__name__}.")
    file = Path(path) if os.path.isfile(path) else Path(path, names.RECORD)
    if not os.path.exists(file) and os.path.exists(file.parent / names.UNFINISHED):
        raise InputError(f"the run in {path} is not finished. Repeat its command to resume it.")
    try:
        record = json.loads(file.read_bytes())
    except OSError as error:
        raise InputError(
            f"cannot read {file}: {error.strerror}. Give the folder that --out wrote."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {error}. Copy it again.") from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise InputError(f"{file} is not a certificate. Give the folder that --out wrote.")
    if record.get("version") not in range(1, VERSION + 1):
        raise InputError(
            f"{file} has format version {record.get('version')}, and this release reads up to "
            f"version {VERSION}. Upgrade pbverify."
        )
    with trusting(file.parent):
        _check_kinds(record["certificate"])
    return file.parent, record


def _check_kinds(certificate: Record) -> None:
    """Each printed value must have the right type. A wrong value is for `recheck` to find."""
    numbers = {name: certificate[name] for name in ("m", "delta", "seed")}
    texts = {name: certificate.get(name) or "" for name in ("injectivity", "reason", "advice")}
    texts |= {f"warnings.{i}": text for i, text in enumerate(certificate.get("warnings", ()))}
    for index, assumption in enumerate(certificate["assumptions"]):
        texts |= {f"assumptions.{index}.{key}": text for key, text in assumption.items()}
    if certificate["bound"] is not None:
        numbers |= {name: certificate[name] for name in ("bound", "empirical_risk")}
        numbers |= {name: certificate["terms"][name] for name in ("prior", "volume", "confidence")}
        numbers |= certificate["terms"] | certificate["comparisons"]
        numbers |= certificate.get("class_bounds", {})
    for name, value in numbers.items():
        if type(value) not in (int, float) or not -math.inf < value < math.inf:
            raise TypeError(f"{name} is {value!r}, which is not a number")
    for name, value in texts.items():
        if not isinstance(value, str):
            raise TypeError(f"{name} is {value!r}, which is not text")


@contextmanager
def trusting(folder: Path) -> Iterator[None]:
    """Reports a record that lacks a part, or has one of the wrong kind, as bad input."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{folder / names.RECORD} is damaged ({type(error).__name__}: {error}). Copy it again."
        ) from None


def read_arrays(folder: Path, record: Record, name: str) -> Arrays:
    """Empty where the record lists no such file. Raises if they are not the ones recorded."""
    if name not in record["digests"]:
        return {}
    arrays = _read_archive(folder / name)
    if digest_of(arrays) != record["digests"][name]:
        raise InputError(f"{folder / name} has changed since the run. Restore the original.")
    return arrays


def read_rows(folder: Path, described: Record) -> Dataset:
    """The record's copy of rows that were given in Python."""
    return _thaw_rows(_read_archive(folder / names.ROWS), described, "")


def load_certificate(path: Any, model: object) -> Certificate:
    folder, record = read_record(path)
    with trusting(folder):
        stored, arrays = record["certificate"], read_arrays(folder, record, names.WEIGHTS)
        predictor = record["model"] and Predictor.from_dict(record["model"], arrays)
        params = weights = {name: arrays[name] for name in ("initial", "final") if arrays}
        if predictor and (flat := _flat_model(predictor, model, stored["settings"]["start"])):
            if flat.size != weights["final"].size:
                raise InputError(
                    f"the model has {flat.size:,} weights, but {weights['final'].size:,} were "
                    "certified. Give the one that was trained."
                )
            params = {name: flat.unflatten(vector) for name, vector in weights.items()}
        assumptions = tuple(Assumption(**entry) for entry in stored["assumptions"])
        return Certificate(
            **stored | {"assumptions": assumptions, "warnings": tuple(stored.get("warnings", ()))},
            params=params.get("final"),
            initial_params=params.get("initial"),
            history=record["history"],
            story=tuple((str(label), str(text)) for label, text in record["story"]),
            risk_name=str(record["risk_name"]),
            _formula=record["formula"],
            _arrays=arrays,
            _found=record.get("found"),
            _predictor=predictor,
        )


def _flat_model(predictor: Predictor, model: object, start: str) -> FlatModel | None:
    if predictor.name is not None:
        return predictor.flat_model()
    own = None if model is None else read_models(model)[0]
    return view_of_model(start)(own) if isinstance(own, Model) else None


def _read_archive(path: Path) -> Arrays:
    try:
        return unpack(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Restore it.") from None


def _paths(name: str, folder: Path) -> list[str]:
    """The data's path from the folder, in case both move, and from the root, in case one does."""
    absolute = os.path.realpath(os.path.expanduser(name))
    try:
        return [Path(os.path.relpath(absolute, folder.resolve())).as_posix(), absolute]
    except ValueError:  # on another drive
        return [absolute]


def _freeze_rows(data: Dataset, part: str = "") -> Arrays:
    columns = data.x.columns and [column.to_dict() for column in data.x.columns]
    arrays = {
        f"{part}values": data.x.values,
        f"{part}targets": data.y,
        f"{part}columns": np.array(json.dumps(columns)),
        f"{part}notes": np.array(json.dumps(data.notes)),
    }
    if data.left_out is not None:
        arrays[f"{part}left out"] = data.left_out
    return arrays if data.test is None else arrays | _freeze_rows(data.test, "test ")


def _thaw_rows(arrays: Arrays, described: Record, part: str) -> Dataset:
    columns = json.loads(arrays[f"{part}columns"].item())
    has_test = not part and "test values" in arrays
    return Dataset(
        Features(arrays[f"{part}values"], columns and tuple(map(TableColumn.from_dict, columns))),
        arrays[f"{part}targets"],
        described["labelled"],
        described["normalize"],
        _thaw_rows(arrays, described, "test ") if has_test else None,
        tuple(json.loads(arrays[f"{part}notes"].item())) if f"{part}notes" in arrays else (),
        arrays.get(f"{part}left out"),
    )
