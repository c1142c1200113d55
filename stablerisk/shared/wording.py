"""Small pieces of English that messages and pages share."""

from collections.abc import Container, Sequence

_SEXES = {"F": "Women", "M": "Men"}
_SPLITS = {"train": "training", "valid": "validation", "adapt": "adaptation"}


def counted(number: int, noun: str) -> str:
    """
    >>> counted(1, "visit"), counted(1825, "day")
    ('1 visit', '1,825 days')
    """
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def joined(phrases: Sequence[str], word: str = "and") -> str:
    """
    >>> joined(["sex", "age", "visits"])
    'sex, age and visits'
    """
    return f" {word} ".join([", ".join(phrases[:-1]), phrases[-1]]) if len(phrases) > 1 else phrases[0]


def capitalised(words: str) -> str:
    """Unlike `str.capitalize`, it leaves the other letters as they are."""
    return words[:1].upper() + words[1:]


def split_title(split: str, splits: Container[str] = ("test_post",), has_shift: bool = False) -> str:
    """A split's name for a reader, among a cohort's `splits`.

    >>> split_title("test_pre", ["train", "test_pre"]), split_title("test_post", has_shift=True)
    ('test', 'post-shift test')
    """
    if split == "test_post":
        return "post-shift test" if has_shift else "later test"
    if split == "test_pre":
        return "pre-shift test" if has_shift else "earlier test" if "test_post" in splits else "test"
    return _SPLITS.get(split, split)


def group_name(by: str, value: str) -> str:
    """
    >>> [group_name(*each) for each in [("sex", "F"), ("age_band", "45-54"), ("age_band", "75+"), ("plan_type", "HMO")]]
    ['Women', 'Aged 45 to 54', 'Aged 75 or more', 'Plan type: HMO']
    """
    title = "Age" if by == "age_band" else by.replace("_", " ").capitalize()
    if value == "unknown":
        return f"{title} unknown"
    if by == "age_band":
        return f"Aged {value.replace('-', ' to ').replace('+', ' or more')}"
    return _SEXES[value] if by == "sex" else f"{title}: {value}"
