"""Seeded sheets whose true patients are known, to measure both errors of finding them.

To measure, give the first seed and the number of sheets: `python random_sheets.py 1000 200`.
"""

import math
import random
import sys
import tempfile
import uuid
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import pandas as pd

from anomexpert import InputError, SheetFormat, SplitPlan
from anomexpert.data.cases import Case
from anomexpert.data.privacy import with_identities
from anomexpert.data.sources import read_source
from anomexpert.data.splits import SHARES, assign_splits, split_problems

HEADERS = ["Paciente", "Paziente", "ФИО", "患者", "Proband", "Woman", "Mother", "المريض", "मरीज़"]
HEADERS += ["환자", "Ασθενής", "מטופל", "ผู้ป่วย", "Hasta", "x7", "age group", "site name"]
# Ordinary columns get these too. No header may decide anything.
MISLEADING = ["fetus no", "pregnancy number", "subject code", "record number", "baby id", "ID"]
SYLLABLES = [
    ["ma", "ri", "lo", "pez", "an", "ton", "sé", "vi", "gar", "kü", "el", "do"],
    ["ива", "нов", "ма", "ри", "пет", "ро", "ан", "на", "сер", "ге"],
    [*"王李张刘陈杨黄赵芳娜敏静丽强"],
    ["सी", "ता", "रा", "मा", "सु", "नी", "दे", "वी", "कु", "री"],
    ["فا", "طم", "مر", "يم", "نو", "را", "سل", "مى"],
]
FINDINGS = [
    ["fibroadenoma", "simple cyst", "Mastitis", "lipoma", "fat necrosis"],
    ["invasive ductal carcinoma", "DCIS", "lobular carcinoma", "Lymphoma", "mucinous carcinoma"],
    ["papilloma", "radial scar", "atypical hyperplasia", "Phyllodes tumour", "adenosis"],
    ["abscess", "Seroma", "haematoma", "galactocele", "lymph node"],
]
SHAPES = [
    "count",
    "padded",
    "from 0",
    "from 1001",
    "record",
    "lettered",
    "year",
    "uuid",
    "name",
    "sparse",
]
CASE_IDS = ["{p}_visit{v}", "{p}/{v}", "{p}-{v:02d}", "v{v}_{p}", "{p}_{d}", "{p} exam {v}"]


@dataclass
class Sheet:
    table: pd.DataFrame
    patient_of: dict[str, str]
    """The truth, by case id."""
    where: str
    """How the sheet gives the patient: named, column, case id or nowhere."""
    split: str
    """The user's split: none, by patient or by case."""
    header: str
    shape: str


def patient_ids(draw, shape, count):
    syllables = draw.choice(SYLLABLES)

    def word():
        return "".join(draw.choices(syllables, k=draw.randint(2, 3))).title()

    make = {
        "count": lambda n: str(n + 1),
        "padded": lambda n: f"P{n + 1:03d}",
        "from 0": lambda n: str(n),
        "from 1001": lambda n: str(1001 + n),
        "record": lambda n: str(draw.randrange(10**6, 10**7)),
        "lettered": lambda n: f"{draw.choice('HKM')}{draw.randrange(10**6):06d}",
        "year": lambda n: f"{draw.randrange(1, 9999):04d}/{draw.randint(18, 23)}",
        "uuid": lambda n: str(uuid.UUID(int=draw.getrandbits(128))),
        "name": lambda n: f"{word()} {word()}",
        "sparse": lambda n: str(draw.randrange(1, 5 * count)),
    }[shape]
    ids = {}
    while len(ids) < count:
        ids[make(len(ids))] = None
    return list(ids)


def exam_ids(draw, labels):
    """Case ids that say nothing about the patient."""
    counts = Counter()

    def numbered(prefix):
        counts[prefix] += 1
        return f"{prefix}_{counts[prefix]}"

    makers = [
        lambda label: numbered("exam"),
        lambda label: numbered(label),
        lambda label: numbered(draw.choice(["north", "south", "east"])),
        lambda label: numbered(date(2022, 1, 1) + timedelta(draw.randrange(500))),
    ]
    if make := draw.choice([*makers, None, None]):
        return list(map(make, labels))
    return patient_ids(draw, draw.choice(["uuid", "year", "record", "padded"]), len(labels))


def ordinary_columns(draw):
    """For each, a function of the label and the visit, and whether a patient keeps its value."""
    sites, operators, codes = draw.randint(2, 12), draw.randint(2, 15), draw.randint(3, 25)
    written = draw.choice(["%Y%m%d", "%Y-%m-%d", "%d.%m.%Y"])

    def skewed(count):
        return draw.choices(range(count), [1 / (rank + 1) for rank in range(count)])[0]

    def day(start, days):
        return (date(start, 1, 1) + timedelta(draw.randrange(days))).strftime(written)

    def code(label):
        number = skewed(codes)
        return f"{'ZQOP'[label]}{20 + number // 4}.{number % 4}"

    columns = {
        "age": (lambda label, _: round(draw.gauss(31 + 3 * label, 6)), True),
        "date": (lambda *_: day(2021, 900), False),
        "born": (lambda *_: day(1980, 8000), True),
        "dx": (lambda label, _: code(label), True),
        "finding": (lambda label, _: FINDINGS[label][skewed(5)], True),
        "count": (lambda *_: draw.randrange(10_000, 100_000), False),
        "platelets": (lambda *_: 1000 * round(draw.gauss(250, 50)), False),
        "birth weight": (lambda label, _: 10 * round(draw.gauss(330 - 40 * label, 45)), True),
        "gravidity": (lambda *_: 1 + skewed(8), True),
        "fetus": (lambda *_: 1 + (draw.random() < 0.1), False),
        "visit": (lambda _, visit: visit, False),
        "weeks": (lambda *_: f"{draw.randint(18, 24)}+{draw.randrange(7)}", False),
        "NT": (lambda label, _: f"{draw.gauss(1.8 + label, 0.4):.1f}", False),
        "site": (lambda *_: f"Hospital {'ABCDEFGHIJKL'[skewed(sites)]}", True),
        "scanner": (lambda *_: draw.choice(["Voluson E8", "Voluson E10", "EPIQ 7"]), False),
        "operator": (lambda *_: f"OP{1 + skewed(operators):02d}", False),
    }
    chosen = draw.sample(sorted(columns), draw.randint(0, 9))
    misleading = dict(zip(chosen, draw.sample(MISLEADING, 2), strict=False))
    return {misleading.get(name, name): columns[name] for name in chosen}


def random_sheet(seed, most_patients=3000):
    draw = random.Random(seed)
    count = round(math.exp(draw.uniform(math.log(10), math.log(most_patients))))
    where = draw.choice(["named", "column", "column", "case id", "nowhere", "nowhere"])
    split = draw.choice(["none", "none", "by patient", "by case"])
    shape, header, case_id = draw.choice(SHAPES), draw.choice(HEADERS), draw.choice(CASE_IDS)
    visits = draw.choice([[2], [3], [6], [1, 1, 1, 2], [1, 2, 3, 4], [1, 1, 2, 3, 8]])
    shares = draw.choice([[1, 1], [3, 1], [6, 2, 1, 1]])
    changing, columns = draw.choice([0, 0, 0.1]), ordinary_columns(draw)

    def some_label():
        return draw.choices(range(len(shares)), shares)[0]

    def some_split():
        return draw.choices(list(SHARES), SHARES.values())[0]

    rows = []
    for patient in patient_ids(draw, shape, count):
        usual, own_split = some_label(), some_split()
        kept = {name: make(usual, 1) for name, (make, stays) in columns.items() if stays}
        for visit in range(1, 1 + (1 if where == "nowhere" else draw.choice(visits))):
            label = some_label() if draw.random() < changing else usual
            row = {name: make(label, visit) for name, (make, _) in columns.items()} | kept
            day = f"2023{visit:02d}{draw.randint(10, 28)}"
            row |= {"case": case_id.format(p=patient, v=visit, d=day), header: patient}
            row["split"] = some_split() if split == "by case" else own_split
            rows.append(row | {"label": "abcd"[label], "image": "1.png"})
    if draw.random() < 0.5:
        draw.shuffle(rows)
    table = pd.DataFrame(rows)
    if where != "case id":
        table["case"] = exam_ids(draw, table["label"])
    patient_of = dict(zip(table["case"], table[header], strict=True))
    dropped = [header] * (where in ("case id", "nowhere")) + ["split"] * (split == "none")
    table = table.drop(columns=dropped).rename(
        columns={header: "patient"} if where == "named" else {}
    )
    return Sheet(table, patient_of, where, split, header, shape)


def error_in(sheet, folder):
    """What goes wrong when the sheet is read and split, or empty text."""
    (folder / "1.png").touch()
    sheet.table.to_csv(folder / "sheet.csv", index=False)
    cohort = with_identities(read_source(folder / "sheet.csv", SheetFormat()))
    try:
        cases = assign_splits(cohort.sound_cases(), SplitPlan())
        is_refused = bool(split_problems(cases))
    except InputError:
        cases, is_refused = cohort.cases, True
    splits, groups = defaultdict(set), defaultdict(set)
    for case in cases:
        splits[sheet.patient_of[case.id]].add(case.split)
        groups[sheet.patient_of[case.id]].add(case.group)
    if sheet.split == "by case" and any(len(found) > 1 for found in splits.values()):
        return "" if is_refused else "missed: the user's split parts a patient"
    if is_refused:
        return "refused"
    if sheet.split == "none" and any(len(found) > 1 for found in groups.values()):
        return "missed: a patient is in two groups"
    if sheet.shape == "name" and any(sheet.header in case.shown for case in cases):
        return "missed: the names may be printed"
    if len({case.person for case in cases}) < 0.9 * len(splits):
        return "badly split: different patients count as one"
    return "badly split" if sheet.split == "none" and is_uneven(cases, sheet) else ""


def is_uneven(cases, sheet):
    """Whether the sizes are further from 70:10:20 than with the true patients, by over 5 points.

    Two patients are allowed on top of that, since a small cohort cannot be dealt more finely.
    """

    def largest_error(dealt):
        sizes = Counter(case.split for case in dealt)
        return max(abs(sizes[name] - share * len(cases) / 10) for name, share in SHARES.items())

    known = [Case(case.id, (), sheet.patient_of[case.id], case.label) for case in cases]
    slack = 0.05 * len(cases) + 2 * max(Counter(sheet.patient_of.values()).values())
    return largest_error(cases) > largest_error(assign_splits(known, SplitPlan())) + slack


if __name__ == "__main__":
    first, number = map(int, sys.argv[1:3])
    errors = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(first, first + number):
            sheet = random_sheet(seed, *map(int, sys.argv[3:]))
            error = error_in(sheet, Path(scratch))
            errors[error or "right"] += 1
            if error:
                size = f"{len(set(sheet.patient_of.values()))} patients, {len(sheet.table)} cases"
                print(f"{seed}: {error} ({size}, {sheet.where}, {sheet.shape}, {sheet.split})")
    print(dict(errors))
