"""Write the simulated tables in this folder: `python examples/simulate.py`."""

import csv
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
TOWNS = [
    "Ashford", "Bexley", "Carlow", "Derry", "Elgin", "Frome", "Goole", "Hythe", "Ilkley", "Jarrow",
    "Kendal", "Leith", "Marlow", "Neath", "Oban", "Penrith", "Redcar", "Stroud", "Truro",
    "Ulverston", "Ventnor", "Whitby",
]  # fmt: skip


def write(name, columns):
    with (HERE / name).open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))


def fixed(values, digits):
    """Numbers as text, with an empty cell for NaN."""
    return ["" if np.isnan(value) else f"{value:.{digits}f}" for value in values]


def stores():
    """Weekly sales. Stores differ along two directions, but for Marlow.

    8 rows have an extra zero.
    """
    rng = np.random.default_rng(0)
    # Each feature's mean, spread and digits, and its usual effect on sales for one spread.
    features = {
        "price": (4.5, 0.6, 2, -60),
        "rival_price": (4.4, 0.5, 2, 30),
        "advertising": (300, 80, 0, 40),
        "shelf_metres": (12, 2, 1, 25),
        "temperature": (14, 6, 1, 20),
        "rain_mm": (25, 8, 0, -15),
        "footfall": (5200, 700, 0, 50),
        "staff_hours": (410, 40, 0, 10),
    }
    mean, spread, digits, effect = map(np.array, zip(*features.values(), strict=True))
    slopes = effect + rng.normal(size=(len(TOWNS), 2)) @ rng.normal(0, 18, (2, len(effect)))
    slopes[TOWNS.index("Marlow")] = rng.normal(0, 90, len(effect))
    levels = rng.normal(1200, 150, len(TOWNS))
    for name, towns, weeks, slips in (
        ("stores.csv", range(20), 30, 8),
        ("new_stores.csv", range(20, 22), 6, 0),
    ):
        store = np.repeat(towns, weeks)
        standard = np.clip(rng.normal(size=(len(store), len(effect))), -3, 3)
        sales = (
            levels[store] + (standard * slopes[store]).sum(axis=1) + rng.normal(0, 30, len(store))
        )
        sales[rng.choice(len(store), slips, replace=False)] *= 10
        values = (mean + spread * standard).T
        table = {key: fixed(x, d) for key, x, d in zip(features, values, digits, strict=True)}
        write(name, {"store": np.array(TOWNS)[store], **table, "sales": fixed(sales, 0)})


def assay():
    """A potency that depends on 4 of 60 genes. 8 of the 120 readings are wrong."""
    rng = np.random.default_rng(1)
    genes = rng.normal(size=(120, 60))
    potency = 20 + genes[:, [4, 17, 30, 51]] @ [3, -2, 1.5, 2.5] + rng.normal(0, 0.5, 120)
    potency[rng.choice(120, 8, replace=False)] += rng.uniform(15, 40, 8)
    table = {f"gene_{j + 1}": fixed(column, 2) for j, column in enumerate(genes.T)}
    write("assay.csv", {**table, "potency": fixed(potency, 2)})


def scans():
    """A score from 8 x 8 images, through a matrix of rank 2. 12 of the 240 scores are wrong."""
    rng = np.random.default_rng(2)
    X = rng.normal(size=(240, 8, 8)).astype(np.float32)
    wave = np.linspace(0, np.pi, 8)
    pattern = np.outer(np.sin(wave), np.sin(wave)) + 0.6 * np.outer(np.cos(wave), np.sin(2 * wave))
    y = np.tensordot(X, pattern) + rng.normal(0, 0.5, 240)
    y[rng.choice(240, 12, replace=False)] += rng.choice([-25, 25], 12)
    np.savez(HERE / "scans.npz", X=X, y=y)


def ratings():
    """Ratings of 50 films by 120 viewers, with two kinds of taste. 30 were typed out of 100."""
    rng = np.random.default_rng(3)
    taste = rng.normal(size=(120, 2)) @ rng.normal(0, 0.8, (2, 50)) + rng.normal(6, 0.6, 50)
    viewer, film = np.nonzero(rng.random(taste.shape) < 0.4)
    rating = np.clip(taste[viewer, film] + rng.normal(0, 0.3, len(film)), 0, 10)
    rating[rng.choice(len(film), 30, replace=False)] *= 10
    names = {"viewer": [f"v{k + 1:03}" for k in viewer], "film": [f"film_{k + 1:02}" for k in film]}
    write("ratings.csv", {**names, "rating": fixed(rating, 1)})


def sensors():
    """Daily readings of 12 gauges in different units. A tenth are missing, and 15 are far off."""
    rng = np.random.default_rng(4)
    days = np.arange(150)
    weather = np.column_stack([np.sin(days / 8), rng.normal(0, 0.7, 150)])
    readings = weather @ rng.normal(size=(2, 12)) + rng.normal(0, 0.1, (150, 12))
    readings.flat[rng.choice(readings.size, 15, replace=False)] += 8
    readings = readings * np.repeat([3, 40, 8], 4) + np.repeat([18, 400, 1010], 4)
    readings[rng.random(readings.shape) < 0.1] = np.nan
    names = [f"{kind}_{k}" for kind in ("temp", "flow", "pressure") for k in (1, 2, 3, 4)]
    table = {name: fixed(column, 1) for name, column in zip(names, readings.T, strict=True)}
    write("sensors.csv", {"date": np.datetime64("2024-01-01") + days, **table})


def shops():
    """Daily takings with a weekly season. Elgin gains 150 for good, and 12 rows have an
    extra zero.
    """
    rng = np.random.default_rng(5)
    shop, day = np.divmod(np.arange(12 * 98), 98)
    levels = rng.normal(500, 80, (12, 1)) + rng.normal(0, 4, (12, 98)).cumsum(axis=1)
    levels += rng.normal(0.3, 2, 98).cumsum()
    discount = 5 * rng.binomial(4, 0.15, len(day))
    takings = levels.ravel() + np.array([-30, -20, -10, 0, 30, 70, -40])[day % 7] + 4 * discount
    takings += rng.normal(0, 12, len(day)) + 150 * ((shop == 4) & (day >= 75))
    takings[rng.choice(np.flatnonzero(day < 91), 12, replace=False)] *= 10
    table = {"shop": np.array(TOWNS)[shop], "date": np.datetime64("2024-01-01") + day}
    table |= {"discount": discount, "takings": np.array(fixed(takings, 0))}
    for name, rows in {"shops.csv": day < 91, "shops_next_week.csv": day >= 91}.items():
        write(name, {key: column[rows] for key, column in table.items()})


if __name__ == "__main__":
    for simulate in (stores, assay, scans, ratings, sensors, shops):
        simulate()
