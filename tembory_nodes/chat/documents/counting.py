"""The ways in which lists count: 4, d, IV, 4th."""

_ROMAN = {
    **{"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40},
    **{"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1},
}
_ALPHABETS = {"letter": "abcdefghijklmnopqrstuvwxyz", "russian": "абвгдежзиклмнопрстуфхцчшщыэюя"}
_LARGEST_IN_LETTERS = 4000


def numeral(number: int, form: str) -> str:
    """`form` is one of Word's names, such as upperRoman. Any that is not known counts in digits."""
    system = form.lower().replace("upper", "").replace("lower", "")
    text = f"{number:02}" if form == "decimalZero" else str(number)
    if not 0 < number < _LARGEST_IN_LETTERS:
        return text
    if system == "roman":
        text = ""
        for letters, value in _ROMAN.items():
            times, number = divmod(number, value)
            text += letters * times
    elif alphabet := _ALPHABETS.get(system):
        rounds, position = divmod(number - 1, len(alphabet))
        text = alphabet[position] * (rounds + 1)
    elif system == "ordinal":
        text += "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return text.upper() if "upper" in form.lower() else text
