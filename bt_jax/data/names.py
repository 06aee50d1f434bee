"""The names that people give to classes and to the parts of a split."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from bt_jax.errors import UserError, suggest

HEALTHY = re.compile(
    r"no(tumou?r|ne|rmal|n.+)?|healthy|benign|neg(ative)?|controls?|absent|false|0"
)
NO_VALUE = {"n/a", "#n/a", "na", "nan", "null", "-", "?"}
KNOWN_CLASSES = ("glioma", "meningioma", "notumor", "pituitary")
PARTS = {
    **dict.fromkeys(("train", "training", "trainset", "trainingset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validationset", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "testset", "testingset"), "test"),
}
NO_PATIENT = NO_VALUE | {"none", "unknown", "anonymous", "anonymized", "anonymised", "anon"}


def folded(text: str) -> str:
    """Text without the differences of case, spacing and Unicode form that typing brings."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def bare(text: str) -> str:
    return re.sub(r"[\W_]", "", folded(text))


def known_class(name: str) -> str:
    """Our name for one of the papers' classes in any usual spelling, or else ""."""
    word = bare(name).replace("tumour", "tumor")
    return next((known for known in KNOWN_CLASSES if word in (known, known + "tumor")), "")


def class_names(labels: Sequence[str]) -> list[str]:
    """One spelling for each class: ours for the known ones, or else the user's most frequent."""
    counts, spellings = Counter(labels), {}
    for label, _ in reversed(counts.most_common()):
        spellings[folded(label)] = known_class(label) or label
    if "normal" in spellings and set(spellings.values()) & set(KNOWN_CLASSES):
        spellings["normal"] = "notumor"  # Crystal Clean's word for it
    final = {label: spellings[folded(label)] for label in counts}
    return [final[label] for label in labels]


def plain_number(text: str) -> str:
    """17 for 17.0, 17,0 or 1.7e+01, as programs write it once its column has a gap."""
    if re.fullmatch(r"-?[0-9]\.[0-9]+[eE]\+[0-9]{1,2}", text) and float(text).is_integer():
        return f"{Decimal(text):.0f}"
    return re.sub(r"^(-?[0-9]+)[.,]0{1,2}$", r"\1", text)


def positive_class(classes: Sequence[str], wanted: str) -> int | None:
    """Of two classes, the number of the `wanted` one, or else of the one that is not healthy."""
    if len(classes) != 2:
        return None
    *spelt, name = class_names([*classes, wanted])
    if wanted and name not in spelt:
        raise UserError(f"positive_class cannot be {wanted!r}. {suggest(wanted, classes)}")
    is_healthy = [bool(HEALTHY.fullmatch(bare(name))) for name in classes]
    return spelt.index(name) if wanted else int(is_healthy != [False, True])


def patient_key(patient: str) -> str:
    return "" if folded(patient) in NO_PATIENT else folded(patient)


def natural_order(text: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2.mat before 10.mat."""
    pieces = re.split(r"([0-9]+)", text)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], text
