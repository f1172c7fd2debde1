"""Response families and their links, as frozen records of row-wise functions.

Everything is a function of the linear predictor ``eta`` and is written to keep its
digits in the tails, where a separated group or a tiny weight takes the fit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from wlnb._solver import Array

Kernel = Callable[[Array, Array], tuple[Array, Any]]
Sampler = Callable[[np.random.Generator, Array, Any, Array | None], Array]

# Stand-ins for infinity, which would give NaN when multiplied by a count of zero.
IMPOSSIBLE = 1e200
_LARGEST_ETA = 300.0
# A wall keeps log-binomial risks about this far below 1 when the maximum is on that
# edge. It moves any other fit by about the square.
_WALL = 1e-6
# NumPy's expm1 and log1p can take twice as long as exp and log. Outside this distance
# from zero the plain functions keep 13 digits, so only the rest is done again.
_NEAR_ZERO = 1e-3


class Edge(NamedTuple):
    """The end of a link that gives a valid mean on only one side of ``eta = 0``.

    Attributes
    ----------
    sign : int
        The sign that ``eta`` must have.
    margin : callable
        From a typical size of ``eta`` to the size that counts as on the edge.
    means, other_link : str
        For messages: what the means are there, and a link that has no edge.
    """

    sign: int
    margin: Callable[[Array], Any]
    means: str
    other_link: str


@dataclass(frozen=True, kw_only=True)
class Family:
    """One response distribution with one link, and every way in which it is special.

    Attributes
    ----------
    name, link : str
        As the user spells them.
    mean, linear : callable
        From ``eta`` to the mean, and back.
    slope : callable
        The derivative of the mean in ``eta``.
    bend : callable
        The second derivative of the mean in ``eta``, over the first.
    variance : callable
        From the mean to the variance of one observation, at unit dispersion.
    derivatives : callable
        From ``(eta, y)`` to the score and the observed curvature in ``eta``.
    information : callable
        From ``eta`` to the expected curvature.
    loss : callable
        From ``(eta, y)`` to half the unit deviance.
    sample : callable
        From ``(rng, mean, dispersion, trials)`` to a mean response for each row.
    add_half : callable
        From ``(y, share)`` to the response with that share of half an event (and of
        half a non-event) added, and the factor by which its trials grow.
    long_tail : callable
        From the dispersion, and a typical unit's events and rows, to the squared
        coefficient of variation of a unit beyond Poisson noise. The larger it is, the
        less steady is an estimate of variance.
    limits : tuple of float
        The responses that are fitted exactly only as ``eta`` goes to infinity.
    edge : Edge, optional
    size_argument : str, optional
        The argument that gives a count its denominator: "trials" or "exposure".
    positive : bool
        Whether responses must be above 0.
    canonical : bool
        Whether the observed curvature is the expected one.
    quadratic : bool
        Whether the loss is a parabola, so that one Newton step finds its minimum.
    rough : bool
        Whether first steps in single precision save the solver any time.
    most_eta : float
        The largest ``eta`` at which a response can be drawn.
    """

    name: str
    link: str
    mean: Callable[[Array], Array]
    linear: Callable[[Array], Array]
    slope: Callable[[Array], Any]
    bend: Callable[[Array], Any]
    variance: Callable[[Array], Any]
    derivatives: Kernel
    information: Callable[[Array], Any]
    loss: Callable[[Array, Array], Array]
    sample: Sampler
    add_half: Callable[[Array, Any], tuple[Array, Any]] = lambda y, share: (y, 1.0)
    long_tail: Callable[[Array, Any, float], Any] = lambda scale, events, rows: 0.0
    limits: tuple[float, ...] = ()
    edge: Edge | None = None
    size_argument: str | None = None
    positive: bool = False
    canonical: bool = False
    quadratic: bool = False
    rough: bool = True
    most_eta: float = np.inf

    def __reduce__(self) -> tuple[Any, ...]:
        return get_family, (self.name, self.link)

    @property
    def counts(self) -> bool:
        """Whether responses are counts, whose variance the family claims to know."""
        return self.size_argument is not None

    @property
    def of_trials(self) -> bool:
        """Whether each observation is an event or a non-event."""
        return self.size_argument == "trials"

    def valid(self, eta: Array) -> Array:
        """Mark the linear predictors that give a valid mean."""
        return self.edge.sign * eta > 0 if self.edge else np.ones(eta.shape, bool)

    def fisher(self, eta: Array, y: Array) -> tuple[Array, Any]:
        """Return the score and the expected curvature."""
        score, observed = self.derivatives(eta, y)
        return score, observed if self.canonical else self.information(eta)


def _draw_normal(
    rng: np.random.Generator, mean: Array, scale: Any, trials: Array | None
) -> Array:
    variance = scale if trials is None else scale / trials
    return mean + np.sqrt(variance) * rng.standard_normal(mean.shape)


def _draw_gamma(
    rng: np.random.Generator, mean: Array, scale: Any, trials: Array | None
) -> Array:
    draws = rng.standard_gamma(1 / scale, mean.shape)
    return np.maximum(draws, 1e-100) * (scale * mean)


def _draw_poisson(
    rng: np.random.Generator, mean: Array, scale: Any, trials: Array | None
) -> Array:
    if np.any(scale > 1):  # A rate that varies by row gives a negative binomial.
        extra = np.maximum(scale - 1, 1e-9)
        mean = rng.standard_gamma(mean / extra) * extra
    return rng.poisson(mean).astype(float)


def _draw_binomial(
    rng: np.random.Generator, mean: Array, scale: Any, trials: Array | None
) -> Array:
    if trials is None:
        uniform = rng.random(mean.shape)
        return np.less(uniform, mean, out=uniform)
    if np.any(scale > 1):  # A risk that varies by row gives a beta-binomial.
        correlation = np.clip((scale - 1) / np.maximum(trials - 1, 1), 1e-9, 0.99)
        mean, size = mean.clip(1e-12, 1 - 1e-12), 1 / correlation - 1
        mean = rng.beta(size * mean, size * (1 - mean))
    return rng.binomial(trials.astype(int), mean) / np.maximum(trials, 1)


def _exp(eta: Array) -> Array:
    capped = eta.clip(-2 * _LARGEST_ETA, _LARGEST_ETA)
    return np.exp(capped, out=capped)


def _expm1(t: Array) -> Array:
    return np.expm1(t, out=np.exp(t) - 1, where=np.abs(t) < _NEAR_ZERO)


def _log1p(positive: Array) -> Array:
    return np.log1p(positive, out=np.log(1 + positive), where=positive < _NEAR_ZERO)


def _excess(t: Array) -> Array:
    """Return exp(t) - 1 - t, the shape of both the Poisson and the gamma deviance."""
    t = t.clip(-np.inf, _LARGEST_ETA)
    return _expm1(t) - t


def _logit_mean(eta: Array) -> Array:
    return 1 / (1 + _exp(-eta))


def _logit_slope(eta: Array) -> Array:
    odds = _exp(eta)
    return odds / (1 + odds) ** 2


def _logit(eta: Array, y: Array) -> tuple[Array, Array]:
    success = _exp(eta)
    failure = success + 1
    np.divide(1, failure, out=failure)
    success *= failure
    # Not y - mean, which is exactly 0 once a mean rounds to 1.
    score = y * failure
    score += (y - 1) * success
    success *= failure
    return score, success


def _logit_loss(eta: Array, y: Array) -> Array:
    return _log1p(np.exp(-np.abs(eta))) + (eta.clip(0, np.inf) - y * eta)


def _hazards(eta: Array) -> tuple[Array, Array, Array]:
    """Return |eta|, and the normal density there over the large and the small tail."""
    size = np.abs(eta).clip(0, 37)  # The small tail underflows beyond this.
    tail = special.ndtr(-size)
    density = np.exp(-0.5 * size * size - 0.5 * np.log(2 * np.pi))
    likely, unlikely = density / (1 - tail), density / tail
    if (far := size == 37).any():
        size[far] = np.abs(eta[far]).clip(0, 1e5)
        unlikely[far] = np.sqrt(2 / np.pi) / special.erfcx(size[far] / np.sqrt(2))
    return size, likely, unlikely


def _probit(eta: Array, y: Array) -> tuple[Array, Array]:
    size, likely, unlikely = _hazards(eta)
    sign = np.copysign(1.0, eta)
    lean = sign * (y - 0.5)
    out, back = (0.5 + lean) * likely, (0.5 - lean) * unlikely
    return sign * (out - back), out * (likely + size) + back * (unlikely - size)


def _probit_loss(eta: Array, y: Array) -> Array:
    log_tail, lean = special.log_ndtr(-np.abs(eta)), np.copysign(1.0, eta) * (y - 0.5)
    return (lean - 0.5) * log_tail - (0.5 + lean) * np.log1p(-np.exp(log_tail))


def _log_odds(eta: Array) -> Array:
    """Return the odds of a risk exp(eta)."""
    return 1 / _expm1(np.clip(-eta, 1e-50, _LARGEST_ETA))


def _log_binomial(eta: Array, y: Array) -> tuple[Array, Array]:
    odds = _log_odds(eta)
    drop, wall = (1 - y) * odds, (_WALL * odds) ** 2
    # Events alone have no curvature. A trace of it gives Newton's method a direction.
    return y - drop - wall, (drop + 2 * wall) * (1 + odds) + 1e-5 * y


def _log_binomial_loss(eta: Array, y: Array) -> Array:
    loss = (1 - y) * _log1p(_log_odds(eta)) - y * eta
    return np.where(eta < -3 * _WALL * (y < 1), loss, IMPOSSIBLE)


def _poisson(eta: Array, y: Array) -> tuple[Array, Array]:
    mean = _exp(eta)
    return y - mean, mean


def _poisson_loss(eta: Array, y: Array) -> Array:
    # An empty count is read as a minute one, whose loss is the mean itself.
    y = y.clip(1e-30, np.inf)
    return y * _excess(eta - np.log(y))


def _gamma_log(eta: Array, y: Array) -> tuple[Array, Array]:
    ratio = y * _exp(-eta)
    return ratio - 1, ratio


def _gamma_inverse(eta: Array, y: Array) -> tuple[Array, Array]:
    mean = 1 / eta
    return mean - y, np.square(mean, out=mean)


def _gamma_inverse_loss(eta: Array, y: Array) -> Array:
    ratio = y * eta
    return np.where(eta > 0, (ratio - 1) - np.log(ratio), IMPOSSIBLE)


_LOG_LINK: dict[str, Any] = {
    "link": "log",
    "mean": _exp,
    "linear": np.log,
    "slope": _exp,
    "bend": lambda eta: 1.0,
}
_binomial = partial(
    Family,
    name="binomial",
    variance=lambda mean: mean * (1 - mean),
    sample=_draw_binomial,
    add_half=lambda y, share: ((y + share / 2) / (1 + share), 1 + share),
    limits=(0.0, 1.0),
    size_argument="trials",
)
_gamma = partial(
    Family,
    name="gamma",
    variance=np.square,
    sample=_draw_gamma,
    long_tail=lambda scale, events, rows: scale / rows,
    positive=True,
)

GAUSSIAN = Family(
    name="gaussian",
    link="identity",
    mean=np.positive,
    linear=np.positive,
    slope=np.ones_like,
    bend=lambda eta: 0.0,
    variance=lambda mean: 1.0,
    derivatives=lambda eta, y: (y - eta, 1.0),
    information=lambda eta: 1.0,
    loss=lambda eta, y: 0.5 * (y - eta) ** 2,
    sample=_draw_normal,
    canonical=True,
    quadratic=True,
    rough=False,  # One exact step is all that it needs.
)

# The first link of each family is its default. The binomial losses leave out a term
# in y alone, which is zero for responses of 0 and 1 and cancels in every ratio.
FAMILIES = (
    GAUSSIAN,
    _binomial(
        link="logit",
        mean=_logit_mean,
        linear=special.logit,
        slope=_logit_slope,
        bend=lambda eta: 1 - 2 * _logit_mean(eta),
        derivatives=_logit,
        information=_logit_slope,
        loss=_logit_loss,
        canonical=True,
    ),
    _binomial(
        link="probit",
        mean=special.ndtr,
        linear=special.ndtri,
        slope=lambda eta: np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi),
        bend=np.negative,
        derivatives=_probit,
        information=lambda eta: np.multiply(*_hazards(eta)[1:]),
        loss=_probit_loss,
        rough=False,  # SciPy works out the normal tail in double precision.
    ),
    _binomial(
        **_LOG_LINK,
        derivatives=_log_binomial,
        information=_log_odds,
        loss=_log_binomial_loss,
        limits=(0.0,),
        # The gap varies with how hard the data press on the wall.
        edge=Edge(-1, lambda typical: 100 * _WALL, "risks of 1", "logit"),
    ),
    Family(
        name="poisson",
        **_LOG_LINK,
        variance=np.positive,
        derivatives=_poisson,
        information=_exp,
        loss=_poisson_loss,
        sample=_draw_poisson,
        add_half=lambda y, share: (y + share / 2, 1.0),
        limits=(0.0,),
        long_tail=lambda scale, events, rows: np.maximum(scale - 1, 0) / events,
        size_argument="exposure",
        canonical=True,
        most_eta=40,  # A count must fit 64 bits.
    ),
    _gamma(
        link="inverse",
        mean=np.reciprocal,
        linear=np.reciprocal,
        slope=lambda eta: -1 / eta**2,
        bend=lambda eta: -2 / eta,
        derivatives=_gamma_inverse,
        information=lambda eta: 1 / eta**2,
        loss=_gamma_inverse_loss,
        canonical=True,
        edge=Edge(1, lambda typical: 1e-6 * typical, "huge means", "log"),
    ),
    _gamma(
        **_LOG_LINK,
        derivatives=_gamma_log,
        information=lambda eta: 1.0,
        loss=lambda eta, y: _excess(np.log(y) - eta),
        most_eta=150,
    ),
)


def get_family(family: Any, link: str | None = None) -> Family:
    """Look up a family by name, or from a statsmodels family object."""
    if hasattr(family, "link") and hasattr(family, "variance"):
        if isinstance(family, type):
            family = family()
        own = type(family.link).__name__.lower().replace("_", "").removesuffix("power")
        if link is not None and link != own:
            raise ValueError(
                f"link={link!r} contradicts the family object's {own} link. "
                "Give only one of them."
            )
        family, link = type(family).__name__, own or "power"
    name = str(family).strip().lower()
    links = {each.link: each for each in FAMILIES if each.name == name}
    if not links:
        names = ", ".join(dict.fromkeys(each.name for each in FAMILIES))
        raise ValueError(f"Unknown family {family!r}. Choose from {names}.")
    chosen = next(iter(links)) if link is None else str(link).strip().lower()
    if chosen not in links:
        raise ValueError(
            f"The {name} family has no link {link!r}. Choose from {', '.join(links)}."
        )
    return links[chosen]
