"""Contacts as constraints: the four edges of each one's friction pyramid are rows. Also their sensors."""

import contextlib
from collections.abc import Iterator

import mujoco
import numpy as np

from twinstep.compile import maths
from twinstep.compile.maths import vector, where
from twinstep.compile.physics import collision, shapes
from twinstep.compile.physics.constraints import PUSHING, Rows, Softness
from twinstep.compile.physics.dynamics import Bodies
from twinstep.compile.physics.hessian import LOWER, Hessian
from twinstep.compile.physics.model import Coefficients, Numbers, Sums, dofs_of_body
from twinstep.compile.physics.shapes import Touch
from twinstep.compile.physics.support import sensor_kind
from twinstep.compile.program import Array
from twinstep.compile.values import Scalar

EDGES = 4


class Contacts:
    """An edge is kept as a wrench e. Its Jacobian is eᵀS, where S is the `cdof` that moves one shape and not
    the other. Contacts between the same two bodies share S, so they are worked on as a group."""

    def __init__(self, numbers: Numbers, bodies: Bodies) -> None:
        model = numbers.model
        program = numbers.program
        self._numbers = numbers
        self._bodies = bodies
        self._pairs = collision.sorted_pairs(model)
        links = [tuple(collision.links(model, pair)) for pair in self._pairs]
        distinct = sorted(set(links))
        self._link_of_pair = program.table([distinct.index(each) for each in links], int)
        self._joins = program.table([all(each) for each in distinct], int)
        self.supports = [_signs(model, *each) for each in distinct]
        self._movers = Sums(numbers, self.supports)
        capacity = collision.most_touches(model, self._pairs)
        self.most_rows = EDGES * capacity
        self._pair = program.array(capacity, kind="int")
        self._touching = program.array(capacity, kind="M")
        self._edges = program.array(self.most_rows, 6)
        self._group_link = program.array(capacity + 1, kind="int")
        self._group_end = program.array(capacity + 1, kind="int")
        self._count = program.variable(0, "int")
        self._groups = program.variable(0, "int")

    def add_to(self, rows: Rows) -> None:
        """They must be the first rows."""
        self._rows = rows
        self._count.value = 0
        self._groups.value = 0
        self._group_link[0] = -1  # real groups count from 1
        self._group_end[0] = 0
        if self._pairs:
            collision.collide(self._numbers, self._bodies, self._pairs, self._add)

    def _add(self, pair: Scalar, touch: Touch) -> None:
        numbers = self._numbers
        model = numbers.model
        program = numbers.program
        contact = self._count.value
        self._count.value = contact + 1
        self._pair[contact] = pair
        self._touching[contact] = touch.distance < 0
        with program.unless_equal(self._group_link[self._groups.value], self._link_of_pair[pair]):
            self._groups.value += 1
            self._group_link[self._groups.value] = self._link_of_pair[pair]
        self._group_end[self._groups.value] = contact + 1

        first, second = program.table(model.geom_bodyid[np.array(self._pairs)])[pair]
        relative_velocity = self._bodies.cvel[second] - self._bodies.cvel[first]
        inverse_mass = numbers["body_invweight0"][first] + numbers["body_invweight0"][second]
        softness = self._softness(pair)
        friction, share = self._friction(pair)
        weight = where(touch.distance < 0, softness.weight(touch.distance, inverse_mass) * share, 0.0)
        lever = touch.pos - self._bodies.origin.value
        for tangent in shapes.tangents(touch):
            for sign in (1, -1):
                direction = touch.normal + tangent * (sign * friction)
                edge = vector(*maths.cross(lever, direction), *direction)
                self._edges[self._rows.count.value] = edge
                self._rows.add(weight, softness.reference(touch.distance, edge @ relative_velocity), PUSHING)

    def _softness(self, pair: Scalar) -> Softness:
        numbers = self._numbers
        model = numbers.model
        usual = Softness(*numbers.program.table([_usual_softness(model, each) for each in self._pairs])[pair])
        if "geom_solref" not in numbers.varied:
            return usual
        deciding = numbers.program.table(np.array([_deciding(model, each) for each in self._pairs]))[pair]
        first, second = (numbers["geom_solref"][geom] for geom in deciding)
        timed = maths.minimum(first[0], second[0]) > 0
        solref = [where(timed, (a + b) / 2, maths.minimum(a, b)) for a, b in zip(first, second, strict=True)]
        time_constant = maths.maximum(solref[0], 2 * model.opt.timestep)
        most = usual.most_impedance
        period = most * time_constant * solref[1]
        return usual._replace(
            stiffness=where(timed, 1 / (period * period), -solref[0] / (most * most)),
            damping=where(timed, 2 / (most * time_constant), -solref[1] / most),
        )

    def _friction(self, pair: Scalar) -> tuple[Scalar, Scalar]:
        """The coefficient, and each edge's share of the weight. Without friction the four edges are one."""
        model = self._numbers.model
        program = self._numbers.program
        deciding = np.array([_deciding(model, each) for each in self._pairs])
        first, second = (self._numbers["geom_friction"][geom] for geom in program.table(deciding)[pair])
        slides = program.table(model.geom_condim[deciding].max(1) == 1, float)[pair] > 0
        friction = maths.maximum(maths.maximum(first, second), mujoco.mjMINMU)
        squared = friction * friction
        return where(slides, 0.0, friction), where(
            slides, 1 / EDGES, model.opt.impratio / (2 * squared * (1 + squared))
        )

    def joined(self) -> Scalar:
        """1 if some contact is between two bodies that both move, and otherwise 0."""
        if not self._joins.values.any():
            return 0
        joined = self._numbers.program.variable(0, "int")
        with self._each_group() as (link, _, _):
            joined.value |= self._joins[link]
        return joined.value

    @contextlib.contextmanager
    def _each_group(self) -> Iterator[tuple[Scalar, Scalar, Scalar]]:
        """Its two bodies' index, and the range of its contacts."""
        with self._numbers.program.loop(0, self._groups.value) as group:
            yield self._group_link[group + 1], self._group_end[group], self._group_end[group + 1]

    def multiply(self, values: Array) -> None:
        program = self._numbers.program
        with self._each_group() as (link, start, stop):
            motion = program.variable(maths.constants(np.zeros(6)))
            with self._movers.terms(link) as (dof, sign):
                motion.value += self._bodies.cdof[dof] * (values[dof] * sign)
            with program.loop(start * EDGES, stop * EDGES) as row:
                self._rows.change[row] = self._edges[row] @ motion.value

    def accumulate(self, hessian: Hessian, net_force: Array) -> None:
        program = self._numbers.program
        with self._each_group() as (link, start, stop):
            wrench = program.variable(maths.constants(np.zeros(6)))
            stiffness = program.variable(maths.constants(np.zeros(21)))
            with program.loop(start * EDGES, stop * EDGES) as row:
                force, slope = self._rows.take_force(row)
                edge = self._edges[row]
                wrench.array.add(0, (part * force for part in edge))
                stiffness.array.add(0, (edge[i] * slope * edge[j] for i, j in zip(*LOWER, strict=True)))
            hessian.add_stiffness(self._movers, link, stiffness.value)
            with self._movers.terms(link) as (dof, sign):
                net_force[dof] += (self._bodies.cdof[dof] @ wrench.value) * sign

    def sensor_data(self) -> Array:
        model = self._numbers.model
        program = self._numbers.program
        data = program.array(model.nsensordata, fill=0.0)
        if not self._pairs:
            return data
        with program.loop(0, self._count.value) as contact:
            pair = self._pair[contact]
            rows = [contact * EDGES + edge for edge in range(EDGES)]
            force: Scalar = sum(self._edges[row][3:] * self._rows.force(row)[0] for row in rows)
            for kind, values in (("count", [maths.convert(self._touching[contact], "F")]), ("force", force)):
                sensing = [_sensors(model, each, kind) for each in self._pairs]
                starts = program.table(np.cumsum([0, *map(len, sensing)]))
                columns = program.table([column for found in sensing for column, _ in found], int)
                signs = program.table([sign for found in sensing for _, sign in found], float)
                with program.loop(starts[pair], starts[pair + 1]) as entry:
                    for offset, value in enumerate(values):
                        data[columns[entry] + offset] += value * signs[entry]
        return data


def _signs(model: mujoco.MjModel, first: int, second: int) -> Coefficients:
    """What moves one body and not the other."""
    one, other = (set(dofs_of_body(model, body)) for body in (first, second))
    return dict.fromkeys(one - other, -1.0) | dict.fromkeys(other - one, 1.0)


def _deciding(model: mujoco.MjModel, pair: tuple[int, int]) -> list[int]:
    """The shape with priority, twice, or both."""
    first, second = model.geom_priority[list(pair)]
    return list(pair) if first == second else [pair[int(second > first)]] * 2


def _usual_softness(model: mujoco.MjModel, pair: tuple[int, int]) -> Softness:
    geoms = _deciding(model, pair)
    solrefs = model.geom_solref[geoms]
    solref = solrefs.mean(0) if (solrefs[:, 0] > 0).all() else solrefs.min(0)
    return Softness.of(model, solref, model.geom_solimp[geoms].mean(0))


def _sensors(model: mujoco.MjModel, pair: tuple[int, int], kind: str) -> list[tuple[int, float]]:
    """The column of each sensor of this kind that feels the pair, and the sign with which it does."""
    found = []
    for sensor in range(model.nsensor):
        sides = (
            (model.sensor_objtype[sensor], model.sensor_objid[sensor]),
            (model.sensor_reftype[sensor], model.sensor_refid[sensor]),
        )
        orders = [
            all(_is_part(model, geom, *side) for geom, side in zip(geoms, sides, strict=True))
            for geoms in (pair, pair[::-1])
        ]
        if any(orders) and sensor_kind(model, sensor) == kind:
            found.append((int(model.sensor_adr[sensor]), 1.0 if orders[0] or kind == "count" else -1.0))
    return found


def _is_part(model: mujoco.MjModel, geom: int, kind: int, index: int) -> bool:
    body = model.geom_bodyid[geom]
    if kind == int(mujoco.mjtObj.mjOBJ_XBODY):
        while body > index:
            body = model.body_parentid[body]
    return bool(index < 0 or index == (geom if kind == int(mujoco.mjtObj.mjOBJ_GEOM) else body))
