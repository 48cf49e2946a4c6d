"""What a loss looks like around a point, measured with gradients alone: its curvature, and its kinks."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Mask = NDArray[np.bool_]
Objective = Callable[[Vector], tuple[float, Vector]]

FEW = 64  # entries: up to here a call for each buys the whole Hessian
_NOISE = 1e-13  # a change in the loss below this share of it may always be rounding
_PROBE = 1e-7  # a finite difference's step, as a share of the entry's size
_FLATTEST = 1e-9  # curvature below this share of the largest is measuring error


@dataclass(frozen=True)
class Sample:
    point: Vector
    loss: float
    gradient: Vector

    def rise_to(self, other: "Sample") -> float:
        """The change in the loss as the gradients tell it, which they still do when rounding hides it."""
        return float((self.gradient + other.gradient) @ (other.point - self.point) / 2)


@dataclass(frozen=True)
class Curvature:
    size: Vector  # how large a change of each entry is a big one
    scale: Vector  # a change of each entry that bends the loss by 1
    hessian: Vector | None  # in units of `scale`; only for few entries
    flat: Mask  # entries that bend the loss too little to tell
    noise: float  # a change in the loss up to this may be rounding

    def _axes(self, free: Mask) -> tuple[Vector, Vector]:
        """The principal curvatures among `free` entries, lowest first, and their directions as columns."""
        if self.hessian is None:
            return np.zeros(0), np.zeros((len(free), 0))
        values, vectors = np.linalg.eigh(self.hessian[np.ix_(free, free)])
        directions = np.zeros((len(free), len(values)))
        directions[free] = vectors
        return values, self.scale[:, None] * directions

    def whitening(self, free: Mask) -> Vector:
        """Directions, as columns, that move only `free` entries and along which the loss bends alike."""
        values, directions = self._axes(free)
        return directions / np.sqrt(np.maximum(abs(values), _FLATTEST * abs(values).max(initial=1)))

    def singular(self, free: Mask) -> bool:
        """Whether some of the `free` entries can make up for one another."""
        return bool((self._axes(free)[0] < _PROBE * 10).any())

    def downward(self, free: Mask) -> Vector | None:
        """A direction in which the loss bends down, if there is one."""
        values, directions = self._axes(free)
        if not (values < -_PROBE * 100).any():
            return None
        return directions[:, 0] / abs(directions[:, 0] / self.size).max()


@dataclass(frozen=True)
class Terrain:
    objective: Objective
    lower: Vector
    upper: Vector

    def sample(self, point: Vector) -> Sample:
        """Evaluates the nearest point within the bounds. Whatever is not finite makes the loss infinite."""
        point = np.clip(point, self.lower, self.upper)
        if np.isfinite(point).all():
            loss, gradient = self.objective(point.copy())
            if math.isfinite(loss) and np.isfinite(gradient).all():
                return Sample(point, float(loss), np.array(gradient, dtype=float))
        return Sample(point, math.inf, np.zeros_like(point))

    def blocked(self, point: Vector, direction: Vector) -> Mask:
        """The entries that a bound keeps from going in `direction`."""
        return ((point <= self.lower) & (direction < 0)) | ((point >= self.upper) & (direction > 0))

    def free(self, here: Sample) -> Mask:
        return (self.lower < self.upper) & ~self.blocked(here.point, -here.gradient)

    def curvature(self, here: Sample, size: Vector, largest: Vector) -> Curvature:
        """Measures curvature with steps in proportion to `size`, a guess that is corrected up to `largest`."""
        least = abs(here.point)
        better = np.maximum(size, least)
        for _ in range(6):
            size = better
            hessian = self._hessian(here, size) if len(size) <= FEW else None
            bend = self._row_norms(here, size) if hessian is None else abs(hessian.diagonal())
            # An entry near 0 has no size of its own: take the change that matters beside the loss and the others.
            level = max(abs(here.loss), 1e-4 * (bend * (least / size) ** 2).max()) or 1.0
            better = np.maximum(least, np.minimum(size * np.sqrt(level / bend), largest))
            better = np.maximum(better, np.maximum(1e-8 * size, 1e-150))
            if (abs(np.log10(better / size)) < 2).all():
                break
        noise = self._noise(here, size)
        flat = (bend if hessian is None else abs(hessian).max(axis=0)) <= 1e-3 * noise
        # Where the loss is straight, the slope sets the scale, so that a step changes the entry by its size.
        bend = np.maximum(bend, abs(here.gradient) * size)
        root = np.sqrt(np.where(bend > 0, bend, level))
        if hessian is not None:
            hessian = np.nan_to_num(hessian / root / root[:, None], posinf=0, neginf=0)
        return Curvature(better, size / root, hessian, flat, noise)

    def _noise(self, here: Sample, size: Vector) -> float:
        """Over a few hundred last bits, whatever the gradient does not explain is rounding."""
        nearby = [self.sample(here.point + share * size) for share in (1e-13, -1e-13)]
        errors = [abs(there.loss - here.loss - here.rise_to(there)) for there in nearby if math.isfinite(there.loss)]
        return max([_NOISE * abs(here.loss), *(10 * error for error in errors)])

    def _response(self, here: Sample, size: Vector, direction: Vector) -> Vector:
        """The Hessian times `direction`, in units of `size`."""
        for share in (_PROBE, -_PROBE, _PROBE**2, _PROBE**3):
            there = self.sample(here.point + share * size * direction)
            if math.isfinite(there.loss):
                return (there.gradient - here.gradient) * size / share
        return np.zeros_like(size)

    def _inward(self, here: Sample, size: Vector, direction: Vector) -> Vector:
        return np.where(self.blocked(here.point + _PROBE * size * direction, direction), -direction, direction)

    def _hessian(self, here: Sample, size: Vector) -> Vector:
        hessian = np.zeros((len(size), len(size)))
        signs = self._inward(here, size, np.where(here.gradient > 0, -1.0, 1.0))
        for entry in np.flatnonzero(self.lower < self.upper):
            hessian[entry] = signs[entry] * self._response(here, size, signs * (np.arange(len(size)) == entry))
        hessian[:, self.lower == self.upper] = 0
        return (hessian + hessian.T) / 2

    def _row_norms(self, here: Sample, size: Vector) -> Vector:
        """Stands in for the Hessian's diagonal, in a few calls however many entries there are."""
        random = np.random.default_rng(0)
        responses = []
        for _ in range(3):
            signs = random.choice([-1.0, 1.0], len(size))
            responses += [self._response(here, size, self._inward(here, size, side)) for side in (signs, -signs)]
        return np.hypot.reduce(responses) / math.sqrt(len(responses))

    def below_saddle(self, here: Sample, curvature: Curvature) -> Sample | None:
        """A lower point in a direction where the loss bends down, if there is one."""
        direction = curvature.downward(self.free(here) & ~curvature.flat)
        if direction is not None:
            for share in (1, -1, 0.1, -0.1, 0.01, -0.01, 0.001, -0.001):
                there = self.sample(here.point + share * direction)
                if there.loss < here.loss - curvature.noise:
                    return there
        return None

    def wake(self, point: Vector, asleep: Mask) -> Sample | None:
        """Shifts those of the `asleep` entries that have an effect once all move, as factors that start at 0 do."""
        asleep = asleep & (self.lower < self.upper)
        if not asleep.any():
            return None
        shift = np.random.default_rng(0).uniform(0.05, 0.1, len(point)) * np.maximum(abs(point), 1)
        shift = np.where(self.blocked(point, shift), -shift, shift) * asleep
        woken = asleep & (self.sample(point + shift).gradient != 0)
        if woken.any() and math.isfinite((there := self.sample(point + shift * woken)).loss):
            return there
        return None

    def walled(self, here: Sample, entries: Mask, reaches: list[Vector], steepness: Vector) -> bool:
        """Whether each of `entries`, pushed either way by one of `reaches`, meets a bound or climbs by `steepness`."""
        random = np.random.default_rng(0)
        for signs in (np.ones(len(entries)), random.choice([-1.0, 1.0], len(entries))):
            for side in (signs, -signs):
                unwalled = entries.copy()
                for reach in reaches:
                    there = self.sample(here.point + side * reach * unwalled)
                    if math.isfinite(there.loss):
                        unwalled &= (side * there.gradient < steepness) & ~self.blocked(there.point, side)
                    if not unwalled.any():
                        break
                else:
                    return False
        return True

    def cut(self, here: Sample, size: Vector, advance: Callable[[Sample], None]) -> bool:
        """Descends among kinks by cutting planes in a trust region. True if the planes enclose a minimum.

        At a kink no single gradient points downhill, but the tangent planes from all its sides do together.
        """
        from scipy.optimize import linprog

        count = len(size)
        samples, radius = [here], 1e-3
        for _ in range(100 + 60 * count):
            reach = radius * size
            slopes = np.array([sample.gradient * reach for sample in samples])
            gaps = np.array([abs(here.loss - s.loss - s.gradient @ (here.point - s.point)) for s in samples])
            unit = abs(slopes).max() or 1.0
            low = np.maximum((self.lower - here.point) / reach, -1.0 * slopes.any(axis=0))
            high = np.minimum((self.upper - here.point) / reach, 1.0 * slopes.any(axis=0))
            plan = linprog(
                np.append(np.zeros(count), 1),
                np.column_stack([slopes / unit, -np.ones(len(samples))]),
                gaps / unit,
                bounds=[*zip(low, high, strict=True), (None, None)],
            )
            if not plan.success:
                return False
            step, promised = plan.x[:-1], -plan.fun * unit
            if promised <= max(1e-7 * unit, 1e-15 * abs(here.loss)):
                if radius < 1e-7:
                    return True
                # Far planes mislead where the loss is not convex, so look again from closer.
                samples, radius = [here], radius / 100
                continue
            # The overshoot is clipped, which lands exactly on a bound.
            there = self.sample(here.point + reach * step * (1 + 1e-12))
            if math.isinf(there.loss):
                radius /= 4
                if radius < 1e-12:
                    return False
                continue
            samples = [*samples[-10 * count - 10 :], there]
            if there.loss < here.loss:
                if here.loss - there.loss > promised / 2 and abs(step).max() > 0.99:
                    radius *= 2
                advance(here := there)
        return False
