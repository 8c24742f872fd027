"""The commands `multitask`, `transfer` and `update`."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import steadyrank
from steadyrank.cli.files import columns
from steadyrank.cli.files.merged_spellings import reject_distinct_spellings
from steadyrank.cli.files.reader import open_sheet
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.jobs import baselines
from steadyrank.cli.jobs.cluster import fit_spread
from steadyrank.cli.jobs.draws import pool_draws, refuse_single_model_options, refuse_unpooled_draws
from steadyrank.cli.jobs.estimates import check_estimates, write_estimates
from steadyrank.cli.jobs.factors import (
    attach_orders,
    order_levels,
    parse_interactions,
    parse_references,
)
from steadyrank.cli.jobs.inputs import Layout
from steadyrank.cli.jobs.run import Run, start_run
from steadyrank.cli.jobs.samples import (
    Samples,
    find_role_indices,
    gather_samples,
    list_feature_positions,
)
from steadyrank.cli.jobs.suspects import list_flagged_cells, list_flagged_rows
from steadyrank.cli.options import Cluster, Estimates, Family, Reading, Results, Terms
from steadyrank.estimators.display.describe import get_job
from steadyrank.estimators.display.jobs.groups import GroupListing, get_noun
from steadyrank.estimators.display.summary import Listing
from steadyrank.estimators.inputs.labels import UnseenLabelWarning
from steadyrank.estimators.multitask.limits import MAX_FEATURES
from steadyrank.estimators.multitask.roles import SIZES


def fit_model(
    data: Path,
    terms: Terms,
    drop: Sequence[str],
    draw: str | None,
    family: Family | None,
    settings: dict[str, Any],
    estimates: Estimates,
    results: Results,
    cluster: Cluster,
    reading: Reading,
) -> None:
    def check_width(columns: int) -> None:
        # Two more columns may be an unnamed index and a separator at the end of each line.
        if (features := columns - 2 - len(drop)) > MAX_FEATURES + 2 and not terms.feature:
            raise ValueError(
                f"The table has {features:,} features; the limit is {MAX_FEATURES:,}. Select some "
                "first with `steadyrank lasso`."
            )

    check_estimates(estimates, settings["method"])
    if settings["link"] == "log" and settings["method"] != "auto":
        raise ValueError(f"--link log needs --method auto, not {settings['method']}.")
    for option, given in {"--interact": terms.interact, "--time": terms.time}.items():
        if given and settings["method"] != "auto":
            raise ValueError(f"{option} needs --method auto, not {settings['method']}.")
    with (
        start_run(results, data, tables=estimates.paths) as run,
        open_sheet(data, reading, check_width) as sheet,
    ):
        if draw is None:
            refuse_unpooled_draws(sheet, terms)
        else:
            refuse_single_model_options(run, cluster)
            drop = [*drop, draw]
        groups = _parse_groups(sheet, terms.other_group or ())
        pairs, references = (
            parse_interactions(sheet, terms.interact or ()),
            parse_references(sheet, terms.reference or ()),
        )
        terms = _check_terms(sheet, replace(terms, interact=None, reference=None), groups, drop)
        family = _resolve_family(sheet, terms, family)
        model = _build_estimator(terms, groups, family, settings | {"interactions": pairs or ()})
        spellings = {
            name: columns.find_group_spellings(sheet, sheet.find_column(name))
            for name in (terms.task, *(terms.other_group or ()))
        }
        # A worker sees only a part of the table, so the usual spellings are chosen here.
        unused = {j for name in (*spellings, *drop) for j in sheet.find_all_columns(name)}
        texts = [
            j
            for j in range(len(sheet.names))
            if j not in unused and sheet.get_column_type(j) == "text"
        ]
        levels = {j: columns.find_spellings(sheet, j, None) for j in texts if cluster.is_requested}
        orders = {j: order_levels(sheet, j, level) for j, level in references.items()}
        extract = partial(
            _read_samples,
            terms=terms,
            drop=drop,
            family=family,
            spellings=spellings,
            levels=levels,
            orders=orders,
            partitioned=cluster.is_requested,
        )
        groupings = " and ".join([terms.task, *map(":".join, groups)])
        subject = f"{terms.target} by {groupings} in {sheet.title}"
        if cluster.is_requested:
            fit_spread(model, sheet, extract, cluster, run, subject)
            return write_estimates(model, run)
        samples = extract(sheet)
        if draw is not None:
            return pool_draws(model, samples, sheet, draw, run)
        write_estimates(model.fit(samples.build_typed_inputs(), samples.y, samples.weights), run)
        run.finish_command(
            model,
            subject,
            _list_flagged_rows(model, samples, sheet, run),
            list_flagged_cells(model, samples, sheet, run),
            comparison=None
            if results.compare is False
            else baselines.compare_with_baselines(model, samples),
            X=samples.X,
            y=samples.y,
        )


def add_rows(
    updating: bool,
    source: Path,
    data: Path,
    target: str,
    weights: str | None,
    drop: Sequence[str],
    no_robust: bool,
    estimates: Estimates,
    results: Results,
    reading: Reading,
) -> None:
    """With `updating` the rows may be of known tasks too, and the shared terms follow them."""
    with (
        start_run(results, source, data, tables=estimates.paths) as run,
        open_sheet(data, reading) as sheet,
    ):
        old = steadyrank.load(source)
        if get_job(old) != "multitask" or old.task_position_ is None:
            raise ValueError(f"{source} is not a multi-task model with a task column.")
        check_estimates(estimates, "auto" if old.method_ == "hierarchical" else old.method_)
        if results.id:
            sheet.find_column(results.id)  # an unknown name fails before the fit
        layout, position = (
            Layout.from_model(old),
            find_role_indices(sheet, target=target, weights=weights)[0],
        )
        unused = [*drop, target, *filter(None, [weights])]
        inputs = layout.read_columns(sheet, unused, strict=old.task_position_)
        if hasattr(old, "classes_"):
            response = columns.read_classes(sheet, position, old.classes_)
        else:
            (response,) = columns.read_numbers(sheet, [position])
        samples = gather_samples(sheet, inputs, response, layout.keys, weights, layout.optional)
        # The option is about these rows, so the new model keeps the old one's setting.
        learner = copy.copy(old).set_params(robust=False) if no_robust else old
        model = baselines.extend_model(learner, updating, samples.X, samples.y, samples.weights)
        write_estimates(model.set_params(robust=old.robust), run)
        # The fit has already warned of any new labels.
        with warnings.catch_warnings(action="ignore", category=UnseenLabelWarning):
            run.finish_command(
                model,
                f"New {'rows' if updating else get_noun(model).many} in {sheet.title}",
                _list_new_tasks(old, model),
                _list_flagged_rows(model, samples, sheet, run),
                list_flagged_cells(model, samples, sheet, run),
                comparison=baselines.compare_with_baselines(model, samples, learner, updating)
                if results.compares
                else None,
                X=samples.X,
                y=samples.y,
            )


def _parse_groups(sheet: Sheet, options: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the columns of each `--other-group`. `A:B` is nested, unless it names a column."""

    def find_positions(option: str) -> list[int]:
        try:
            return [sheet.find_column(option)]
        except ValueError:
            return [sheet.find_column(name) for name in option.split(":")]

    return list(dict.fromkeys(tuple(sheet.names[j] for j in find_positions(x)) for x in options))


def _check_terms(
    sheet: Sheet, terms: Terms, groups: list[tuple[str, ...]], drop: Sequence[str]
) -> Terms:
    """Return the terms as the sheet spells them, if no column has two roles.

    `other_group` becomes the columns of the `groups`, without the task where it nests one.
    """
    task = sheet.names[sheet.find_column(terms.task)]
    members = [name for group in groups for name in group if name != task or len(group) == 1]
    given = asdict(terms) | {"other_group": members}
    roles = {key: x for key, x in given.items() if key not in ("feature", "common")}
    for key in ("feature", "common"):
        find_role_indices(sheet, **roles, **{key: given[key]})
        find_role_indices(sheet, **{key: given[key]}, drop=drop)

    def resolve_names(names: Any) -> Any:
        if isinstance(names, list):
            return list(dict.fromkeys(map(resolve_names, names)))
        return None if names is None else sheet.names[sheet.find_column(names)]

    return Terms(**{key: resolve_names(names) for key, names in given.items()})


def _build_estimator(
    terms: Terms, groups: list[tuple[str, ...]], family: Family, settings: dict[str, Any]
) -> Any:
    other_groups = [group if len(group) > 1 else group[0] for group in groups]
    settings = settings | {"other_groups": other_groups or (), "common": terms.common or ()}
    settings["time"] = terms.time
    if settings["link"] != "auto" and family != Family.gaussian:
        raise ValueError(f"--link {settings['link']} needs --family gaussian, not {family}.")
    if family == Family.classes:
        del settings["link"]
        return steadyrank.MultiTaskClassifier(terms.task, **settings)
    sizes = {role: getattr(terms, role) for role in SIZES}
    return steadyrank.MultiTaskRegressor(terms.task, family=family.value, **sizes, **settings)


def _resolve_family(sheet: Sheet, terms: Terms, given: Family | None) -> Family:
    """Return the family that the options imply, or classes for a text or two-valued target."""
    for role, needed in (("exposure", Family.poisson), ("trials", Family.binomial)):
        if getattr(terms, role) is not None:
            if given not in (None, needed):
                raise ValueError(f"--{role} needs --family {needed}, not {given}.")
            given = needed
    if given == Family.classes and terms.offset is not None:
        raise ValueError("--offset is not for classes. Use --family binomial, with 0 and 1.")
    if given not in (None, Family.binomial) or terms.trials is not None:
        return given or Family.binomial
    values = columns.sample_distinct_numbers(sheet, sheet.find_column(terms.target))
    if values is None and terms.offset is None:
        return Family.classes
    if given or len(values or ()) != 2:
        return given or Family.gaussian
    return Family.classes if terms.offset is None else Family.binomial


def _read_samples(
    sheet: Sheet,
    terms: Terms,
    drop: Sequence[str],
    family: Family,
    spellings: dict[str, dict[str, str]],
    levels: dict[int, dict[str, str]],
    orders: dict[int, list[str]],
    partitioned: bool,
) -> Samples:
    """`orders` has the levels of each column with a `--reference`.

    `spellings` has an entry for each grouping column, and `levels` for some others. See
    `gather_samples` for `partitioned`.
    """
    position = sheet.find_column(terms.target)
    classes = family == Family.classes
    response = (
        columns.read_classes(sheet, position, None, levels.get(position))
        if classes
        else columns.read_numbers(sheet, [position])[0]
    )
    sizes = [name for role in SIZES if (name := getattr(terms, role)) is not None]
    named = [*terms.feature, *(terms.common or ())] if terms.feature else []
    unused = [*spellings, *sizes, terms.target, *filter(None, [terms.weights, terms.time]), *drop]
    inputs = [
        *(
            columns.read_labels(sheet, sheet.find_column(name), spellings=x)
            for name, x in spellings.items()
        ),
        *columns.read_features(
            sheet, list_feature_positions(sheet, named, unused), levels := dict(levels)
        ),
    ]
    optional = range(len(spellings), len(inputs))
    inputs += columns.read_numbers(sheet, [sheet.find_column(name) for name in sizes])
    inputs += (
        [] if terms.time is None else [columns.read_times(sheet, sheet.find_column(terms.time))]
    )
    reject_distinct_spellings(sheet, {j: x for j, x in levels.items() if j != position}, response)
    samples = gather_samples(
        sheet, inputs, response, weights=terms.weights, optional=optional, partitioned=partitioned
    )
    return attach_orders(sheet, samples, orders)


def _list_flagged_rows(model: Any, samples: Samples, sheet: Sheet, run: Run) -> Listing:
    task = list(samples.X)[model.task_position_]
    rows = list_flagged_rows(model, samples, sheet, run, [task])
    return GroupListing(**vars(rows), noun=get_noun(model))


def _list_new_tasks(old: Any, model: Any) -> Listing:
    new, noun = ~np.isin(model.tasks_, old.tasks_), get_noun(model)
    return GroupListing(
        "new_tasks",
        f"New {noun.many}",
        f"The {noun.many} that were added. A score above 1 means that one is unlike the others.",
        {
            "task": model.tasks_[new],
            "rows": model.task_sizes_[new],
            "score": model.task_scores_[new],
        },
        noun=noun,
    )
