"""The summary of a multi-task model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from steadyrank.estimators.display.jobs.facts import (
    build_flagged_fact,
    describe_moved_mean,
    list_feature_facts,
    list_known_facts,
    list_mean_facts,
    list_outlier_cells,
)
from steadyrank.estimators.display.jobs.groups import LEVEL, GroupListing, Noun, get_noun
from steadyrank.estimators.display.summary import Fact, Listing, Summary
from steadyrank.estimators.display.text import format_value
from steadyrank.estimators.multitask.times import SEASONS

_BORROWING = {
    "hierarchical": "Each borrows from the others as far as the data support.",
    "rlmtl": "Each is drawn towards a subspace that they share (RL-MTL).",
    "spectral": "Each is drawn towards the main directions of the separate fits.",
    "shared": "All lie in one subspace.",
    "separate": "Each was fitted on its own rows alone.",
    "pooled": "All have the same slopes.",
}
_SCALES = {
    "gaussian": "the prediction",
    "poisson": "the log of the expected count",
    "binomial": "the log-odds",
}
_MAX_LISTED_NAMES = 8


class EffectsFirst(Summary):
    """A summary whose first table stands before its facts."""

    def __repr__(self) -> str:
        effects, rest = self._split_parts()
        return repr(rest).replace("\n\n", f"\n\n{effects.format_text()}\n\n", 1)

    def _repr_html_(self) -> str:
        effects, rest = self._split_parts()
        return rest._repr_html_().replace(
            "</p>", f"</p><h5>{effects.title}</h5>{effects.format_html()}", 1
        )

    def _split_parts(self) -> tuple[Listing, Summary]:
        return self.listings[0], replace(Summary(**vars(self)), listings=self.listings[1:])


class EffectsListing(GroupListing):
    """The answer itself, so more of it shows than of other tables."""

    def list_rows(self, limit: int | None = None) -> list[tuple[Any, ...]]:
        return super().list_rows(limit and max(limit, 40))


def describe_multitask(model: Any) -> Summary:
    sizes, scores, noun = model.task_sizes_, model.task_scores_, get_noun(model)
    odd = np.flatnonzero(np.isin(model.tasks_, model.outlier_tasks_))
    odd = odd[np.argsort(-scores[odd], kind="stable")]
    classes = getattr(model, "classes_", None)
    family = getattr(model, "family", None)
    family = "by task" if isinstance(family, dict) else getattr(family, "name", family)
    link = getattr(model, "link_", None)
    is_linear = not (model.curved_features_ or _list_found_pairs(model) or link == "log")
    is_linear = is_linear and model._roles.time is None
    words = (
        f"{noun.format_count(len(model.tasks_))}, with one {'linear ' * is_linear}model for each. "
    )
    words += _BORROWING.get(model.method_, "") + _describe_terms(model)
    if len(odd):
        words += (
            f" {noun.format_count(len(odd))} {'is' if len(odd) == 1 else 'are'} unlike the rest."
        )
    effects = [_list_effects(model, noun), *_list_joint_tests(model)] if model._has_effects else []
    if effects and family != "gaussian":
        words += f" Effects are on {describe_effect_scale(model)}."
    return (EffectsFirst if effects else Summary)(
        type(model).__name__,
        "Multi-task regression" if classes is None else "Multi-task classification",
        words + describe_moved_mean(model),
        list_known_facts(
            Fact("method", "Method", model.method_),
            Fact("family", "Family", family),
            Fact("link", "Link", link if link == "log" else None),
            Fact("n_classes", "Classes", None if classes is None else len(classes)),
            Fact("n_tasks", noun.title, len(model.tasks_)),
            Fact("n_rows", "Rows", int(sizes.sum())),
            Fact("n_features", "Features", len(model.coef_names_)),
            Fact("last_period", "Last period", _describe_last_period(model)),
            Fact("rank", "Shared patterns (rank)", int(model.rank_)),
            Fact(
                "scale",
                "Root of the dispersion" if link == "log" else "Noise level",
                model.scale_ if classes is None and family not in ("poisson", "binomial") else None,
            ),
            *list_mean_facts(model),
            Fact("n_outlier_tasks", f"Outlier {noun.many}", len(odd)),
            build_flagged_fact(model, "Rows"),
            *list_feature_facts(model),
        ),
        (
            *effects,
            *([_list_other_groups(model)] if model.group_labels_ else []),
            GroupListing(
                "outlier_tasks",
                f"Outlier {noun.many}",
                "These respond to the features unlike the rest. A score above 1 flags one.",
                {"task": model.tasks_[odd], "rows": sizes[odd], "score": scores[odd]},
                noun=noun,
            ),
            *filter(None, [list_outlier_cells(model)]),
        ),
        {
            "curved_features": model.curved_features_,
            "interactions": [list(pair) for pair in model.interactions_],
        },
    )


def _describe_terms(model: Any) -> str:
    """Return sentences on the curves, the interactions and a log link, each after a space."""
    curved = [format_value(name, 40) for name in model.curved_features_]
    pairs = [
        " with ".join(format_value(name, 40) for name in pair) for pair in _list_found_pairs(model)
    ]
    words = ""
    if len(curved) == 1:
        words += f" The effect of {curved[0]} bends, so it is given as an average slope."
    elif curved:
        words += (
            f" The effects of {_join_names(curved)} bend, so each is given as an average slope."
        )
    if pairs:
        words += f" Features interact: {_join_names(pairs)}. Their effects are averages."
    if model._roles.time is not None:
        names = {length: name for name, length in SEASONS.items() if model._roles.dated}
        seasons = [
            f"a {names[key]} season"
            if (key := round(x, 6)) in names
            else f"a season of {x:.4g}{' days' * model._roles.dated}"
            for x in model.seasons_.tolist()
        ]
        words += f" The levels move over time{', with ' + _join_names(seasons) if seasons else ''}."
    if len(model._scaling.pairs):
        words += (
            " A feature in a declared interaction has its effect at its partner's first level or 0."
        )
    if getattr(model, "link_", None) == "log":
        words += (
            " The link is log, so the features multiply the prediction. Effects are average slopes"
            " in the response's units."
        )
    return words


def _describe_last_period(model: Any) -> str | None:
    paths = model._solutions[0].paths
    return paths and model._scaling.time.format_time(paths.last.max(), model._roles.dated)


def _list_found_pairs(model: Any) -> list[tuple[str, ...]]:
    """Return the interactions that the search added, and that the user did not declare."""
    owners = model.features_.list_term_columns()[model._scaling.pairs].tolist()
    declared = {tuple(map(model.features_.get_name, sorted(pair))) for pair in owners}
    return [pair for pair in model.interactions_ if pair not in declared]


def _list_joint_tests(model: Any) -> list[Listing]:
    """Return the F tests, if one has several terms or the user declared an interaction."""
    if model._get_effects().joint is None:
        return []
    terms, columns = model._run_joint_tests("response")
    if not len(model._scaling.pairs) and not (columns["df_numerator"] > 1).any():
        return []
    note = "Whether a feature or an interaction has any effect, over all its levels."
    return [Listing("joint_tests", "Joint tests", note, {"term": terms} | columns)]


def _join_names(names: list[str]) -> str:
    if len(names) > _MAX_LISTED_NAMES:
        names = [*names[:_MAX_LISTED_NAMES], f"{len(names) - _MAX_LISTED_NAMES:,} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def describe_effect_scale(model: Any) -> str:
    """Return the name of the scale on which coefficients are additive."""
    if hasattr(model, "classes_"):
        return f"the log-odds of {format_value(model.classes_[-1], 40)!r}"
    family = (
        None if isinstance(model.family, Mapping) else getattr(model.family, "name", model.family)
    )
    return _SCALES.get(family or "", "the linear predictor")


def _list_effects(model: Any, noun: Noun) -> Listing:
    (terms, columns), scale = model._compute_effects(LEVEL), describe_effect_scale(model)
    averages = ""
    if model.curved_features_ or _list_found_pairs(model) or getattr(model, "link_", None) == "log":
        averages = " Where that varies with the features, it is the average slope over the rows."
    return EffectsListing(
        "effects",
        f"Overall effects, with {LEVEL:.0%} intervals",
        f"What one more unit of a feature adds to {scale} in a typical {noun.one}, other things "
        f"being equal.{averages} A category is set against its column's first. The sd is "
        f"the standard deviation of the effect between {noun.many}.",
        {"term": terms} | {name: x for name, x in columns.items() if name != "df"},
        noun=noun,
    )


def _list_other_groups(model: Any) -> Listing:
    """Return a row for each further group's intercepts, and then one for each of their slopes."""
    names, terms = model._roles.get_group_names(model.features_.names), model._list_terms()
    between_sd, groups = model._compute_between_sd()[1:], range(len(names))
    rows = [(k, 0) for k in groups]
    for k in groups:
        rows += [(k, int(j)) for j in np.flatnonzero(model._mark_varying_terms(1 + k)) if j]
    return Listing(
        "other_groups",
        "Other groups",
        "Each label of these columns has its own intercept, and its own slope for each feature "
        "that is listed. The sd is their standard deviation.",
        {
            "column": [names[k] for k, _ in rows],
            "labels": [len(model.group_labels_[k]) for k, _ in rows],
            "term": [terms[j] for _, j in rows],
            "sd": [between_sd[k, j] for k, j in rows],
        },
    )
