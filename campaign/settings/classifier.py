"""The `[classifier]` table: how a reading becomes a phase."""

import math
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import msgspec

from phasescout.campaign.settings.base import NonNegative, Section

Name = Annotated[str, msgspec.Meta(min_length=1)]


class Monitor(Section, frozen=True):
    """The beam monitor. At or below `minimum` there is no beam; a real monitor seldom reads exactly zero."""

    key: Name
    minimum: NonNegative


class Reduction(Section, frozen=True):
    """From a 2-D frame to a pattern, or to a few numbers, by the user's function."""

    function: Name
    frame: Name
    dark: Name | None = None
    dark_file: Path | None = None
    mask_file: Path | None = None
    saturation: float | None = None
    saturated_share: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.001
    options: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if self.dark is not None and self.dark_file is not None:
            raise ValueError('give the dark frame as a data key ("dark") or as "dark_file", not both')


class _Classifier(Section, frozen=True, kw_only=True, tag_field="kind"):
    monitor: Monitor | None = None
    reduction: Reduction | None = None


class LabelSettings(_Classifier, frozen=True, kw_only=True, tag="label"):
    """The detector itself gives the phase. `phases` names the places of a bare vector of probabilities."""

    key: Name = "phase"
    epsilon_key: Name | None = None
    phases: tuple[Name, ...] = ()

    def __post_init__(self) -> None:
        if len(set(self.phases)) < len(self.phases):
            raise ValueError('"phases" names a phase twice')


class Condition(Section, frozen=True):
    """`min <= value < max`, on the value's magnitude if `abs` is set."""

    min: float | None = None
    max: float | None = None
    abs: bool = False

    def __post_init__(self) -> None:
        if self.min is None and self.max is None:
            raise ValueError('a condition needs "min", "max" or both')
        if not self.bounds[0] < self.bounds[1]:
            raise ValueError(f'no value lies between "min" = {self.bounds[0]} and "max" = {self.bounds[1]}')

    @property
    def bounds(self) -> tuple[float, float]:
        lowest = 0.0 if self.abs else -math.inf
        return lowest if self.min is None else self.min, math.inf if self.max is None else self.max


class Rule(Section, frozen=True):
    """A phase, and the conditions on data keys that must all hold for it. With none, it takes all that is left."""

    phase: Name
    when: dict[str, Condition] = {}


class RulesSettings(_Classifier, frozen=True, kw_only=True, tag="rules"):
    """The first rule that holds gives the phase. An `uncertainty` is a standard deviation, or the data key of one."""

    rules: Annotated[tuple[Rule, ...], msgspec.Meta(min_length=1)]
    uncertainty: dict[str, Name | NonNegative] = {}

    def __post_init__(self) -> None:
        for rule in self.rules[:-1]:
            if not rule.when:
                raise ValueError(f'the rule for "{rule.phase}" has no "when", so it hides those after it. Put it last')
        for key in self.uncertainty:
            if not any(key in rule.when for rule in self.rules):
                raise ValueError(f'"uncertainty" names "{key}", which no rule uses')


class PatternSettings(_Classifier, frozen=True, kw_only=True):
    """Where a reading's pattern is, which part counts, how far a phase's peaks may move, and how unlike two are."""

    axis: Name = "q"
    intensity: Name = "intensity"
    range: tuple[float, float] | None = None
    max_shift: Annotated[float, msgspec.Meta(ge=0, le=0.2)] = 0.06
    distinct: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.3

    def __post_init__(self) -> None:
        if self.range is not None and not self.range[0] < self.range[1]:
            raise ValueError(f'"range" is [low, high], but {self.range[0]} is not below {self.range[1]}')


class Reference(Section, frozen=True):
    """A two-column `file`, or a `campaign` folder: one `reading` of it, by id, or else all that have a phase."""

    phase: Name | None = None
    file: Path | None = None
    campaign: Path | None = None
    reading: Name | None = None

    def __post_init__(self) -> None:
        if (self.file is None) == (self.campaign is None):
            raise ValueError('a reference comes from either a "file" or a "campaign" folder')
        if self.file is not None and self.phase is None:
            raise ValueError(f'the reference {self.file} needs a "phase"')
        if self.file is not None and self.reading is not None:
            raise ValueError('"reading" goes with "campaign", not with "file"')


class ReferencesSettings(PatternSettings, frozen=True, kw_only=True, tag="references"):
    references: Annotated[tuple[Reference, ...], msgspec.Meta(min_length=1)]


class DiscoverSettings(PatternSettings, frozen=True, kw_only=True, tag="discover"):
    """No references: the phases are found among the patterns."""


class FunctionSettings(_Classifier, frozen=True, kw_only=True, tag="function"):
    """The user's `function(data, **options)`. `keys` are the data keys that it needs."""

    function: Name
    keys: tuple[Name, ...] = ()
    options: dict[str, Any] = {}


ClassifierSettings: TypeAlias = LabelSettings | RulesSettings | ReferencesSettings | DiscoverSettings | FunctionSettings
