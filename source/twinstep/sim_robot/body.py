"""The simulated robot's physics: motors that take its commands, noisy sensors, and a gantry."""

import math

import mujoco
import numpy as np

from twinstep.errors import require
from twinstep.robot import Robot
from twinstep.robot.description import lowest_point
from twinstep.sim import Physics, Scene
from twinstep.sim.dynamics import Dynamics
from twinstep.sim.scene import GROUND
from twinstep.sim_robot.flaws import FlawedDynamics, FlawedMotors, soften_ground
from twinstep_deploy.link import MotorCommand, RobotState

TIME_STEP = 0.002
JOINT_FRICTION = 0.05
ROOM_TEMPERATURE = 35.0
CLEARANCE = 0.15  # m under the soles of a hanging robot
FALLEN = 0.35  # rad of tilt
WINCH_SPEED = 0.15  # m/s
KNOCK = (3.0, 5.0)  # m/s and rad/s: a shove at the chest that no policy can catch
_NOISE = {"joint_pos": 0.0005, "joint_vel": 0.02, "imu_gyro": 0.005}
_ROPE = 20.0  # rad/s at which the robot would bounce on it
_STEADYING = (600.0, 15.0)  # an operator's hand, in N·m per rad and per rad/s
_STEADIED_MASS = 25.0  # kg, below which the hand is gentler


class Body:
    """Arrays follow the joints of the robot's description. It starts limp, on a raised gantry."""

    def __init__(self, robot: Robot, seed: int = 0, hidden: Dynamics | None = None) -> None:
        physics = Physics(TIME_STEP, joint_friction=JOINT_FRICTION, dynamics=hidden, collisions="ground")
        scene = Scene(robot, physics)
        spec = scene.spec()
        self.hidden = hidden or Dynamics()
        self._gain = np.array([self.hidden.joint(name).gain for name in robot.motors])
        self._lost_damping = np.array([max(-self.hidden.joint(name).damping, 0) for name in robot.motors])
        for geom in spec.geoms:
            if geom.name != GROUND and geom.parent.name not in robot.roles.feet:
                geom.conaffinity = 1  # a robot that falls must land on something
        site = spec.body(robot.roles.base).add_site(name="sim_robot_imu")
        spec.add_sensor(
            type=mujoco.mjtSensor.mjSENS_ACCELEROMETER, objtype=mujoco.mjtObj.mjOBJ_SITE, objname=site.name
        )
        self.robot = robot
        self.model = spec.compile()
        self._flaws = FlawedMotors(robot, hidden) if isinstance(hidden, FlawedDynamics) else None
        if isinstance(hidden, FlawedDynamics) and hidden.ground_sink:
            assert scene.ground
            standing = robot.standing.qpos.copy()
            standing[7:] += self.model.qpos0[7:] - robot.model.qpos0[7:]  # as the encoders read it
            soften_ground(self.model, scene.ground, standing, hidden.ground_sink)
        self._order: MotorCommand | None = None
        self.data = mujoco.MjData(self.model)
        self._random = np.random.default_rng(seed)
        self._servos = np.array([self.model.actuator(name).id for name in robot.motors])
        self._mass = float(self.model.body_mass.sum())
        self.temperature = np.full(len(robot.motors), ROOM_TEMPERATURE)
        self.winding = self.temperature.copy()
        self.battery = 100.0
        self.data.qpos[:] = robot.standing.qpos
        self.model.actuator_gainprm[:] = self.model.actuator_biasprm[:] = 0
        self.hang()

    def hang(self) -> None:
        """Put the robot back on the raised gantry, as an operator would.

        One that has fallen is set upright. Any other keeps its pose, since its sensors must not jump.
        """
        w, _, _, z = self.data.qpos[3:7].tolist()
        upright = w * w + z * z > math.cos(FALLEN / 2) ** 2
        moved = slice(3) if upright else slice(None)
        self.data.qpos[moved] = self.robot.standing.qpos[moved]
        self._heading = 2 * math.atan2(z, w) if upright else 0.0
        self.data.qvel[:] = 0
        self._hook = self._hook_goal = self.data.qpos[2] = self.robot.standing_height + CLEARANCE
        self.hooked = True
        mujoco.mj_forward(self.model, self.data)

    def lay(self) -> None:
        """Put the robot upright on the floor, in its rest pose."""
        require(
            "rest_pose" in self.robot.hardware, f"{self.robot.name} has no rest_pose to lie in. Type hang."
        )
        self.release()
        self.data.qpos[:] = self.robot.standing.qpos
        self.data.qvel[:] = 0
        for name, angle in self.robot.hardware["rest_pose"].items():
            self.data.joint(name).qpos = angle
        mujoco.mj_kinematics(self.model, self.data)
        shapes = np.flatnonzero(self.model.geom_bodyid * self.model.geom_conaffinity).tolist()
        self.data.qpos[2] -= min(lowest_point(self.model, self.data, geom) for geom in shapes)
        mujoco.mj_forward(self.model, self.data)

    def lower(self) -> None:
        """Until the feet carry the weight. The gantry still steadies the robot."""
        self._hook_goal = self.robot.standing_height - 0.04

    def release(self) -> None:
        self.hooked = False
        self.data.qfrc_applied[:] = 0

    def knock(self, forward: float, leftward: float) -> None:
        """Take the gantry away, and throw the robot over. The direction is a unit vector in its own frame."""
        self.release()
        speed, spin = KNOCK
        direction = np.zeros(3)
        mujoco.mju_rotVecQuat(direction, np.array([forward, leftward, 0.0]), self.data.qpos[3:7])
        self.data.qvel[:2] += speed * direction[:2]
        self.data.qvel[3:5] += [-spin * leftward, spin * forward]

    def obey(self, order: MotorCommand) -> None:
        kp = self._gain * order.kp
        kd = (self._gain * order.kd - self._lost_damping).clip(min=0)
        bias = kp * order.target + self._gain * order.torque, -kp, -kd
        self.model.actuator_biasprm[self._servos, :3] = np.transpose(bias)
        self._order = order

    def step(self) -> None:
        if self.hooked:
            self._pull()
        if self._flaws and self._order:
            self._weaken(self._flaws, self._order)
        mujoco.mj_step(self.model, self.data)

    def _weaken(self, flaws: FlawedMotors, order: MotorCommand) -> None:
        servos = self._servos
        target = order.target - flaws.lost_travel(order.target - self.data.qpos[7:][servos])
        self.model.actuator_biasprm[servos, 0] = self._gain * (order.kp * target + order.torque)
        self.model.actuator_forcerange[servos] = flaws.torque_ranges(self.data.qvel[6:][servos])

    def _pull(self) -> None:
        position = self.data.qpos
        speed = self.data.qvel
        force = self.data.qfrc_applied
        self._hook += np.clip(self._hook_goal - self._hook, -WINCH_SPEED * TIME_STEP, WINCH_SPEED * TIME_STEP)
        force[:3] = self._mass * _ROPE * (_ROPE * ([0, 0, self._hook] - position[:3]) - speed[:3])
        force[2] = max(force[2], 0) * (position[2] < self._hook)
        level = np.array([math.cos(self._heading / 2), 0, 0, math.sin(self._heading / 2)])
        askew = np.zeros(3)
        mujoco.mju_subQuat(askew, position[3:7], level)
        gentleness = min(1.0, self._mass / _STEADIED_MASS) ** 2
        force[3:6] = -gentleness * (_STEADYING[0] * askew + _STEADYING[1] * speed[3:6])

    def sense(self) -> RobotState:
        data = self.data
        servos = self._servos
        noise = self._random.normal
        return RobotState(
            joint_pos=noise(data.qpos[7:][servos], _NOISE["joint_pos"]),
            joint_vel=noise(data.qvel[6:][servos], _NOISE["joint_vel"]),
            joint_torque=data.actuator_force[servos] / self._gain,  # a motor knows only its current
            temperature=self.temperature.copy(),
            imu_quat=data.qpos[3:7].copy(),
            imu_gyro=noise(data.qvel[3:6], _NOISE["imu_gyro"]),
            imu_acc=data.sensordata.copy(),
            winding=self.winding.copy(),
            battery=self.battery,
        )
