import pytest

from pbverify import InputError
from pbverify.text import decode_text


@pytest.mark.parametrize(
    ("text", "encodings"),
    [
        ("h=h-µ*h²", ["utf-8", "utf-8-sig", "cp1252"]),
        ("€,£\n±1,½\n", ["utf-8", "cp1252", "utf-16", "utf-32"]),
        ("x₁ ≤ ∑ α·β²", ["utf-8", "utf-16-le", "utf-16-be"]),
        ("п,р\nда,1\n", ["utf-8", "utf-16-le", "utf-16-be"]),
        ("# coding: cp1252\nh = η\n", ["utf-8"]),
        ("", ["utf-8", "utf-16"]),
    ],
)
def test_short_text_that_is_full_of_symbols_is_decoded(text, encodings):
    assert {decode_text(text.encode(encoding), "") for encoding in encodings} == {text}


def test_bytes_of_another_encoding_are_not_taken_for_utf_16():
    with pytest.raises(InputError, match="Save it as UTF-8"):
        decode_text(b"a,b\n\x81\x8d,1\n\n", "table")
