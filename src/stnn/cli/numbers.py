"""The grammar of numbers in text. The patterns are case-insensitive, and match whole cells."""

MINUS = "\N{MINUS SIGN}"
_SIGN = "[-+]?"
_ANY_SIGN = f"[-+{MINUS}]?"
_MARK = "[.,]"
_EXPONENT = rf"(e{_SIGN}\d+)?"
_BOOLEAN = "true|false"
# The `\p` classes need Arrow's regular expressions, not Python's.
_SYMBOLS = rf"[-+{MINUS}<>~()%\pZ\p{{Sc}}]*"


def _build_unsigned(mark: str = _MARK, integer: str = r"\d+") -> str:
    return rf"({integer}({mark}\d*)?|{mark}\d+){_EXPONENT}"


# What Arrow casts to a finite float.
FLOAT = _SIGN + _build_unsigned(mark=r"\.")
# The same with either decimal mark.
NUMBER = _SIGN + _build_unsigned()
# A number with digits after its mark, which is group 1.
FRACTION = rf"{_SIGN}\d*({_MARK})\d+{_EXPONENT}"
# A fraction whose mark may be a thousands separator.
AMBIGUOUS_FRACTION = rf"{_SIGN}[1-9]\d{{0,2}}{_MARK}\d{{3}}"
# A cell that is data, and not a column name.
VALUE = rf"[<>~]?{_ANY_SIGN}({_build_unsigned()}|inf(inity)?)|{_BOOLEAN}"
THOUSANDS_GROUP = r"[.,'\pZ]\d{3}"
# Numeric even if it does not parse: 1,234.5, (12), <0.01, $5 or 40%, but not a date or a time.
FORMATTED_NUMBER = _SYMBOLS + _build_unsigned(integer=rf"\d+({THOUSANDS_GROUP})*") + f"{_SYMBOLS}|{_BOOLEAN}"
NUMBER_WITH_UNIT = rf"{_ANY_SIGN}[\d.,]*\d\pZ?[\pL°℃℉][\pL°/²³^.]*[23]?"
ORDINAL = r"\d+(st|nd|rd|th)"
