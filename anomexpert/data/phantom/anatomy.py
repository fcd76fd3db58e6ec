"""What each plane looks like, with and without the anomalies that show in it."""

from collections.abc import Callable

import numpy as np

from anomexpert.data.phantom.sketch import BONE, BRIGHT, DARK, FLUID, MEMBRANE, TISSUE, Sketch

SINGLE_TRUNK = "Single arterial trunk"
SINGLE_VENTRICLE = "Single ventricle"
HOLOPROSENCEPHALY = "Alobar holoprosencephaly"
ANENCEPHALY = "Anencephaly"
ENCEPHALOCELE = "Encephalocele"
RENAL_AGENESIS = "Bilateral renal agenesis"
SPINA_BIFIDA = "Open spina bifida"
THANATOPHORIC = "Thanatophoric dysplasia"
NORMAL = "Normal"

SHOWS_IN: dict[str, tuple[str, ...]] = {
    SINGLE_TRUNK: ("outflow",),
    SINGLE_VENTRICLE: ("four-chamber",),
    HOLOPROSENCEPHALY: ("head",),
    ANENCEPHALY: ("head", "profile"),
    ENCEPHALOCELE: ("head",),
    RENAL_AGENESIS: ("kidneys",),
    SPINA_BIFIDA: ("spine",),
    THANATOPHORIC: ("femur", "four-chamber"),
    NORMAL: (),
}

_AROUND = np.radians(np.arange(0, 360, 45))


def _womb(sketch: Sketch, rx: float = 1.05, ry: float = 0.78) -> None:
    """The layered wall of the womb, a pocket of amniotic fluid, and whatever floats past."""
    for depth in sketch.rng.uniform(-1.0, -0.7, 3):
        layer = [x + depth * 1j + sketch.anywhere(0.05) for x in (-1.3, 0, 1.3)]
        sketch.line(layer, 0.035, int(sketch.rng.integers(DARK, MEMBRANE)))
    pocket = rx * np.cos(_AROUND) + 1j * ry * np.sin(_AROUND)
    sketch.body([1.08 * corner + sketch.anywhere(0.13) for corner in pocket], FLUID, skin=TISSUE)
    _bystanders(sketch)


def _bystanders(sketch: Sketch) -> None:
    """Placenta, limbs and vessels at the edge of the view."""
    rng = sketch.rng
    for angle in rng.uniform(0, 360, rng.integers(1, 6)):
        centre = rng.uniform(0.7, 1.0) * np.exp(1j * np.radians(angle))
        echo = int(rng.choice([FLUID, DARK, TISSUE, BRIGHT]))
        sketch.sac(centre, rng.uniform(0.08, 0.22), rng.uniform(0.1, 0.5), echo, angle)
        if echo == TISSUE:
            sketch.oval(centre, 0.03, rng.uniform(0.03, 0.12), BONE, angle)


def _head(sketch: Sketch, finding: str) -> None:
    _womb(sketch)
    if finding == ANENCEPHALY:
        # With no vault, the section holds only the skull base and two bulging orbits.
        base = [-0.5 - 0.1j, -0.1j, 0.5 - 0.1j, 0.45 + 0.4j, 0.7j, -0.45 + 0.4j]
        sketch.body([corner + sketch.anywhere(0.08) for corner in base], TISSUE)
        for _ in range(5):  # what remains of the brain floats uncovered
            sketch.oval(sketch.anywhere(0.12) - 0.22j, 0.14, 0.08, TISSUE)
        for side in (-1, 1):
            sketch.sac(0.3 * side - 0.05j, 0.15, 0.14, FLUID)
            sketch.line([0.04 * side, 0.08 * side + 0.22j, 0.34 * side + 0.24j], 0.05, BONE)
        return
    herniated = finding == ENCEPHALOCELE
    centre, rx, ry = (-0.24, 0.5, 0.44) if herniated else (0.0, 0.68, 0.53)
    if herniated:
        radius = sketch.rng.uniform(0.27, 0.35)
        sketch.sac(0.2 + radius, radius, 1.15 * radius, FLUID)
    sketch.oval(centre, rx + 0.05, ry + 0.05, TISSUE)
    sketch.oval(centre, rx, ry, DARK + 15)
    gap = 24 if herniated else 2
    sketch.arc(centre, rx, ry, gap, 176)
    sketch.arc(centre, rx, ry, 184, 360 - gap)
    if finding == HOLOPROSENCEPHALY:
        sketch.oval(-0.03, sketch.rng.uniform(0.52, 0.58), 0.43, FLUID)
        sketch.oval(0.3, 0.22, 0.17, BRIGHT)  # the fused thalami
        return
    sketch.line([centre - rx, centre + rx], 0.03, MEMBRANE + 20)
    sketch.sac(centre - 0.4 * rx, 0.07, 0.035, FLUID)  # the cavum septi pellucidi
    for side in (-1, 1):
        ventricle = centre + 0.35 * rx + 0.48j * ry * side
        sketch.oval(ventricle, 0.36 * rx, 0.08, FLUID, 10 * side)
        sketch.oval(ventricle - 0.07, 0.26 * rx, 0.07, MEMBRANE, 10 * side)
    if herniated:
        sketch.line([0.1, 0.45], 0.2, BRIGHT)
        sketch.oval(0.46, 0.15, 0.18, BRIGHT)


def _profile(sketch: Sketch, finding: str) -> None:
    _womb(sketch)
    face = [-0.1 - 0.3j, 0.08 - 0.56j, 0.13 - 0.3j, 0.22 - 0.46j, 0.26 - 0.28j, 0.31 - 0.44j]
    chin = [0.35 - 0.3j, 0.46 - 0.4j, 0.5 - 0.05j, 0.6 + 0.02j, 0.8 - 0.25j, 1.3 - 0.3j]
    back = [1.3 + 0.7j, 0.5 + 0.6j, 0.2 + 0.5j]
    vault = [-0.25 + 0.72j, -0.8 + 0.5j, -0.87 - 0.1j, -0.5 - 0.5j]
    stump = [0.4j, -0.08 + 0.1j, -0.25 - 0.05j]
    sketch.body(face + chin + back + (stump if finding == ANENCEPHALY else vault), TISSUE)
    if finding == ANENCEPHALY:
        sketch.sac(-0.1 - 0.2j, 0.11, 0.11, FLUID)
    else:
        sketch.oval(-0.32 + 0.1j, 0.44, 0.46, DARK)
        sketch.arc(-0.32 + 0.1j, 0.44, 0.46, 50, 295)
        sketch.line([-0.45 + 0.2j, -0.48 - 0.1j, -0.2 - 0.08j], 0.03, BRIGHT)
    sketch.line([-0.04 - 0.3j, 0.05 - 0.39j], 0.035, BONE)
    sketch.line([0.19 - 0.27j, 0.13 + 0.02j], 0.055, BONE)
    sketch.oval(0.4 - 0.23j, 0.04, 0.06, BONE)
    for x in np.arange(0.3, 1.1, 0.12):
        sketch.oval(x + 0.43j + 0.08j * x, 0.035, 0.035, BONE)


def _trunk(sketch: Sketch, rx: float, ry: float, echo: int) -> None:
    """A cross-section of the body, with the spine at the bottom."""
    sketch.sac(0, rx, ry, TISSUE)
    sketch.oval(0, rx - 0.08, ry - 0.08, echo)
    for offset in (-0.07j, -0.07 + 0.03j, 0.07 + 0.03j):
        sketch.oval((ry - 0.12) * 1j + offset, 0.045, 0.04, BONE)


def _four_chamber(sketch: Sketch, finding: str) -> None:
    _womb(sketch)
    narrow = finding == THANATOPHORIC
    rx, ry, heart = (0.43, 0.52, 0.72) if narrow else (0.76, 0.68, 1.0)
    _trunk(sketch, rx, ry, BRIGHT)
    reach = 30 if narrow else -30
    sketch.arc(0, rx - 0.06, ry - 0.06, reach, 65)
    sketch.arc(0, rx - 0.06, ry - 0.06, 115, 180 - reach)
    tilt = sketch.rng.uniform(20, 45)
    axis = heart * np.exp(1j * np.radians(tilt))

    def chamber(at: complex, width: float, length: float, echo: int) -> None:
        sketch.oval(at * axis - 0.08j, width * heart, length * heart, echo, tilt)

    chamber(0, 0.43, 0.5, MEMBRANE - 20)
    if finding == SINGLE_VENTRICLE:
        chamber(-0.08j, 0.36, 0.35, FLUID)
        chamber(0.27j, 0.24, 0.15, FLUID)
        return
    for side in (-1, 1):
        chamber(0.18 * side - 0.15j, 0.135, 0.24, FLUID)
        chamber(0.17 * side + 0.26j, 0.135, 0.125, FLUID)


def _outflow(sketch: Sketch, finding: str) -> None:
    # Zoomed in so far that the chest wall, which another anomaly narrows, is out of view.
    sketch.oval(0, 1.6, 1.6, BRIGHT - 15)
    _bystanders(sketch)
    sketch.oval(-0.3 + 0.25j, 0.58, 0.46, MEMBRANE - 25, -30)
    sketch.oval(-0.46 + 0.1j, 0.32, 0.14, FLUID, -25)
    sketch.oval(-0.3 + 0.44j, 0.4, 0.15, FLUID, -20)
    sketch.sac(0.38 + 0.52j, 0.2, 0.13, FLUID, -20)  # the left atrium
    if finding == SINGLE_TRUNK:
        trunk = [-0.2 + 0.24j, 0.05 + 0.05j, 0.2 - 0.45j, 0.75 - 0.4j, 1.3 + 0.1j]
        vessels = [(trunk, sketch.rng.uniform(0.38, 0.46))]
    else:
        aorta = [-0.05 + 0.36j, 0.15 + 0.1j, 0.02 - 0.4j, 0.25 - 0.68j]
        pulmonary = [-0.28 + 0.04j, -0.02 - 0.18j, 0.45 - 0.22j, 0.7 + 0.05j]
        vessels = [(aorta, 0.13), (pulmonary, 0.14)]
    for course, width in vessels:
        for extra, echo in ((0.09, MEMBRANE + 20), (0, FLUID)):
            sketch.line(course, width + extra, echo)
            sketch.oval(course[-1], (width + extra) / 2, (width + extra) / 2, echo)


def _kidneys(sketch: Sketch, finding: str) -> None:
    if finding == RENAL_AGENESIS:
        _womb(sketch, 0.55, 0.5)  # so little fluid that the body covers it
    else:
        _womb(sketch)
    _trunk(sketch, 0.68, 0.62, TISSUE + 10)
    for _ in range(7):
        sketch.oval(sketch.anywhere(0.22) - 0.22j, 0.08, 0.04, BRIGHT, sketch.rng.uniform(0, 180))
    sketch.oval(0.27j, 0.04, 0.04, FLUID)  # the aorta
    if finding == RENAL_AGENESIS:
        return
    for side in (-1, 1):
        sketch.sac(0.33 * side + 0.17j, 0.18, 0.23, DARK, 25 * side)
        sketch.sac(0.31 * side + 0.16j, 0.04, 0.09, FLUID, 25 * side)


def _spine(sketch: Sketch, finding: str) -> None:
    _womb(sketch)
    curve = sketch.rng.uniform(0.05, 0.22)

    def along(x: float, depth: float) -> complex:
        return complex(x, depth + curve * x**2)

    defect, radius = sketch.rng.uniform(0.05, 0.35), sketch.rng.uniform(0.27, 0.35)
    is_open = finding == SPINA_BIFIDA
    back = [along(x, -0.15) for x in (-1.3, -0.5, 0, 0.5, 0.95)]
    sketch.body([*back, 1 + 0.6j, 0.75j, -1.3 + 0.7j], TISSUE)
    sketch.line([along(x, 0.07) for x in (-1.1, -0.4, 0.2, 0.75)], 0.1, DARK - 20)
    if is_open:
        sketch.sac(along(defect, -0.05 - 0.85 * radius), radius, radius, FLUID)
        sketch.oval(along(defect, -0.03), 0.75 * radius, 0.14, FLUID)
        sketch.line([along(defect, 0.05), along(defect + 0.08, -0.35)], 0.025, BRIGHT)
    for x in np.arange(-1.0, 0.8, 0.135).tolist():
        sketch.oval(along(x, 0.18), 0.045, 0.045, BONE)
        if not (is_open and abs(x - defect) < radius):
            sketch.oval(along(x, -0.03), 0.04, 0.032, BONE)


def _femur(sketch: Sketch, finding: str) -> None:
    _womb(sketch)
    short = finding == THANATOPHORIC
    half = sketch.rng.uniform(0.24, 0.3) if short else sketch.rng.uniform(0.52, 0.62)
    bow, flare = (0.26, 0.1) if short else (0.04, 0.055)
    sketch.sac(-half - 0.45 + 0.3j, 0.45, 0.5, TISSUE)
    sketch.sac(half + 0.1 + 0.35j, 0.17, 0.4, TISSUE, 15)
    sketch.sac(0, half + 0.27, 0.35, TISSUE)
    sketch.line([-half + 0.18j, 0.25j, half + 0.18j], 0.02, BRIGHT)
    sketch.line([-half, -bow * 1j, half], 0.085, BONE)
    for side in (-1, 1):
        sketch.oval(side * (half + 0.1), 0.08, 0.09, DARK)
        sketch.oval(side * half, 0.06, flare, BONE)


def _clutter(sketch: Sketch, finding: str) -> None:
    """Placenta, slices of limbs and loops of cord."""
    rng = sketch.rng
    _womb(sketch, rng.uniform(0.7, 1.1), rng.uniform(0.5, 0.8))
    sketch.oval(sketch.anywhere(0.3) + rng.choice([-0.7j, 0.7j]), 0.9, 0.35, BRIGHT)
    for _ in range(rng.integers(1, 4)):
        limb, tilt = sketch.anywhere(0.55), rng.uniform(0, 180)
        sketch.sac(limb, rng.uniform(0.15, 0.45), rng.uniform(0.1, 0.22), TISSUE, tilt)
        sketch.oval(limb, rng.uniform(0.03, 0.12), 0.03, BONE, tilt)
    cord = sketch.anywhere(0.4)
    for _ in range(rng.integers(0, 6)):
        cord += sketch.anywhere(0.14)
        sketch.sac(cord, 0.07, 0.045, FLUID, rng.uniform(0, 180))


PLANES: dict[str, Callable[[Sketch, str], None]] = {
    "head": _head,
    "four-chamber": _four_chamber,
    "outflow": _outflow,
    "kidneys": _kidneys,
    "spine": _spine,
    "femur": _femur,
    "profile": _profile,
    "clutter": _clutter,
}
