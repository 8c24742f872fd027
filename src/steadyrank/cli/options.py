"""Options that several commands share. Each dataclass becomes a group of options."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="CSV, TSV, Excel or Parquet file, a Parquet directory, or - for standard input.",
    ),
]
Model = Annotated[Path, Argument(metavar="MODEL", help="A saved model.")]
Target = Annotated[str, Option(metavar="COL", help="The column to predict.")]
Drop = Annotated[list[str] | None, Option(metavar="COL", help="Leave out a column. Repeatable.")]
Unnamed = Annotated[
    list[str] | None,
    Option(
        metavar="COL",
        help="For a model without column names: a column that it did not have. Repeatable.",
    ),
]
Feature = Annotated[
    list[str] | None,
    Option(metavar="COL", help="Use this feature, and none that is not named. Repeatable."),
]
Weights = Annotated[
    str | None, Option(metavar="COL", help="Each row's weight. Only their ratios count.")
]
Rank = Annotated[int | None, Option(min=0, metavar="N", help="The rank. [default: chosen]")]
Alpha = Annotated[float | None, Option(min=0, metavar="X", help="The penalty. [default: chosen]")]
Compare = Annotated[
    bool | None,
    Option(
        "--compare/--no-compare",
        show_default=False,
        help="Score held-out data beside simple baselines, which takes a second fit. "
        "[default: for multitask, and with --report]",
    ),
]
NoRobust = Annotated[
    bool, Option("--no-robust", help="Treat every value as an inlier, and flag none.")
]
Json = Annotated[bool, Option("--json", help="Print the summary as JSON.")]
RawText = Annotated[
    bool, Option("--raw-text", help="In CSV output, put no apostrophe before text such as =1+1.")
]
Output = Annotated[
    Path,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="A .csv, .tsv, .csv.gz, .parquet or .xlsx file, or - for standard output.",
    ),
]


class Family(StrEnum):
    gaussian = "gaussian"
    poisson = "poisson"
    binomial = "binomial"
    classes = "classes"


class Method(StrEnum):
    auto = "auto"
    rlmtl = "rlmtl"
    spectral = "spectral"
    shared = "shared"
    separate = "separate"
    pooled = "pooled"


class Link(StrEnum):
    auto = "auto"
    identity = "identity"
    log = "log"


class Labels(StrEnum):
    fold = "fold"
    exact = "exact"


class DateOrder(StrEnum):
    dmy = "dmy"
    mdy = "mdy"
    ymd = "ymd"


class DurationFormat(StrEnum):
    hours = "h:mm"
    minutes = "m:ss"


@dataclass(frozen=True)
class Reading:
    """How to read a table."""

    drop_missing: Annotated[
        bool, Option("--drop-missing", help="Pass over rows with a missing value, and count them.")
    ] = False
    missing: Annotated[
        list[str] | None,
        Option(metavar="WORD", help="Another spelling of a missing value. Repeatable."),
    ] = None
    text: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Read a column as categories, not numbers. Repeatable."),
    ] = None
    labels: Annotated[
        Labels | None,
        Option(help="Whether labels such as Leith and leith are one or two."),
    ] = None
    dates: Annotated[
        DateOrder | None, Option(help="The order in dates such as 01/02/2024. [default: detected]")
    ] = None
    first_year: Annotated[
        int | None,
        Option(
            min=1000,
            max=9900,
            metavar="YEAR",
            help="The earliest year that two digits can stand for. [default: detected]",
        ),
    ] = None
    durations: Annotated[
        DurationFormat | None, Option(help="The units in a time such as 45:30. [default: detected]")
    ] = None
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="The sheet of a workbook that has several.")
    ] = None
    delimiter: Annotated[
        str | None, Option(metavar="CHAR", help="What separates cells. [default: detected]")
    ] = None
    decimal: Annotated[
        str | None, Option(metavar="CHAR", help="The decimal mark, . or , [default: detected]")
    ] = None
    thousands: Annotated[
        str | None, Option(metavar="CHAR", help="What separates thousands. [default: detected]")
    ] = None
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Such as cp1250 or cp932. [default: detected]")
    ] = None
    skip: Annotated[
        int | None, Option(min=0, metavar="N", help="Lines above the header. [default: detected]")
    ] = None
    header_rows: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Rows of the header. The first has the column names."),
    ] = None
    skip_footer: Annotated[
        int | None, Option(min=0, metavar="N", help="Rows at the end that are not data.")
    ] = None


@dataclass(frozen=True)
class Checking:
    """How a batch is checked, and where the findings go."""

    target: Annotated[str | None, Option(metavar="COL", help="Check these responses too.")] = None
    max_share: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            metavar="X",
            help="Fail if a larger share of the rows has a suspect value. By default, each column "
            "is held to its share in training.",
        ),
    ] = None
    suspects: Annotated[
        Path | None, Option(metavar="FILE", help="Write the values that look wrong as a table.")
    ] = None
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write the findings as one web page.")
    ] = None
    drop: Unnamed = None
    json: Json = False
    raw_text: RawText = False


@dataclass(frozen=True)
class Results:
    """Where the results of a fit go."""

    model: Annotated[Path | None, Option(metavar="FILE", help="Save the fitted model.")] = None
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a report as one web page.")
    ] = None
    suspects: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the rows or cells that look wrong as a table."),
    ] = None
    id: Annotated[
        str | None, Option(metavar="COL", help="A column that names the rows, and is no feature.")
    ] = None
    compare: Compare = None
    json: Json = False
    raw_text: RawText = False

    def list_unused(self, drop: list[str] | None) -> list[str]:
        """The columns that take no part in the fit: those in `drop`, and the rows' names."""
        return [*(drop or []), *filter(None, [self.id])]

    @property
    def compares(self) -> bool:
        return self.report is not None if self.compare is None else self.compare


@dataclass(frozen=True)
class Terms:
    """The part that each column has in a multi-task model."""

    task: Annotated[
        str, Option(metavar="COL", help="The column that says which group a row is in.")
    ]
    target: Target
    other_group: Annotated[
        list[str] | None,
        Option(
            metavar="COL",
            help="A further grouping column, or A:B for B nested in A. Repeatable.",
        ),
    ] = None
    time: Annotated[
        str | None,
        Option(
            metavar="COL", help="The numbers or dates that order each group's rows, to forecast."
        ),
    ] = None
    feature: Feature = None
    common: Annotated[
        list[str] | None,
        Option(metavar="COL", help="A feature with one slope for all groups. Repeatable."),
    ] = None
    interact: Annotated[
        list[str] | None,
        Option(metavar="A:B", help="Estimate and test how two features interact. Repeatable."),
    ] = None
    reference: Annotated[
        list[str] | None,
        Option(metavar="COL=LEVEL", help="The level that a category is set against. Repeatable."),
    ] = None
    exposure: Annotated[
        str | None, Option(metavar="COL", help="The time or size to which a count is proportional.")
    ] = None
    trials: Annotated[
        str | None, Option(metavar="COL", help="The trials of which the target counts successes.")
    ] = None
    offset: Annotated[
        str | None, Option(metavar="COL", help="A known term of the linear predictor.")
    ] = None
    weights: Weights = None


@dataclass(frozen=True)
class Estimates:
    """Where the tables of a multi-task model go."""

    effects: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write each feature's overall effect, with its interval."),
    ] = None
    coefficients: Annotated[
        Path | None, Option(metavar="FILE", help="Write each group's coefficients, with intervals.")
    ] = None
    curves_file: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write each numeric or date feature's curve, with its band."),
    ] = None
    ranking: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Write the groups in order, with the ranks that each may have."
        ),
    ] = None

    @property
    def paths(self) -> dict[str, Path | None]:
        return {
            "--effects": self.effects,
            "--coefficients": self.coefficients,
            "--curves-file": self.curves_file,
            "--ranking": self.ranking,
        }


@dataclass(frozen=True)
class Cluster:
    """Where Dask runs, if it does."""

    workers: Annotated[
        int | None, Option(min=1, metavar="N", help="Run on a local Dask cluster of N processes.")
    ] = None
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")
    ] = None

    @property
    def is_requested(self) -> bool:
        return self.workers is not None or self.scheduler is not None
