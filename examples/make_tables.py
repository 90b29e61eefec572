"""Write patients.csv and new_patients.csv to this file's directory. The rows are synthetic, not real people."""

import csv
from pathlib import Path

import numpy as np

# The mean among healthy and among diabetic patients, the standard deviation, and the decimals to keep.
MEASUREMENTS = {
    "age": (44, 56, 12, 0),
    "bmi": (25.5, 30.5, 4, 1),
    "glucose": (5.4, 7.3, 0.9, 1),
    "systolic": (121, 134, 13, 0),
}
FILES = {"patients.csv": range(1, 201), "new_patients.csv": range(201, 209)}


def generate_patient(number: int, rng: np.random.Generator) -> list[str]:
    diabetic = int(rng.random() < 0.4)
    values = [f"{rng.normal(spec[diabetic], spec[2]):.{spec[3]}f}" for spec in MEASUREMENTS.values()]
    return [f"{number:04}", rng.choice(["north", "south", "west"]), *values, ("healthy", "diabetic")[diabetic]]


def main() -> None:
    rng = np.random.default_rng(0)
    for name, numbers in FILES.items():
        with Path(__file__).with_name(name).open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["patient", "clinic", *MEASUREMENTS, "diagnosis"])
            writer.writerows(generate_patient(number, rng) for number in numbers)


if __name__ == "__main__":
    main()
