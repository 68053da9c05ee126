<!-- Unitree G1, 23 joints. Link offsets, masses, inertias, joint ranges and sole points are the
     figures of Unitree Robotics (g1_23dof_rev_1_0, BSD-3-Clause). The shapes are twinstep's. -->
<mujoco model="g1-23dof">
  <compiler angle="radian"/>
  <default>
    <default class="shell"><geom type="capsule" rgba="0.78 0.8 0.83 1"/></default>
    <default class="dark"><geom type="capsule" rgba="0.2 0.22 0.25 1"/></default>
    <default class="trim"><geom contype="0" conaffinity="0" rgba="0.2 0.22 0.25 1"/></default>
    <default class="sole"><geom type="sphere" size="0.005" rgba="0.2 0.22 0.25 1"/></default>
  </default>
  <worldbody>
    <body name="pelvis" pos="0 0 0.793">
      <inertial mass="3.813" pos="0 0 -0.07605" fullinertia="0.010549 0.0093089 0.0079184 0 2.1e-06 0"/>
      <freejoint/>
      <geom class="dark" fromto="0 -0.03 -0.07 0 0.03 -0.07" size="0.065"/>
      <body name="left_hip_pitch_link" pos="0 0.064452 -0.1027">
        <inertial mass="1.35" pos="0.002741 0.047791 -0.02606" fullinertia="0.001811 0.0014193 0.0012812 3.68001e-05 -3.44002e-05 0.000171"/>
        <joint name="left_hip_pitch_joint" axis="0 1 0" range="-2.5307 2.8798"/>
        <geom class="dark" fromto="0 0.02 0 0 0.05 -0.025" size="0.045"/>
        <body name="left_hip_roll_link" pos="0 0.052 -0.030465" quat="0.9961787 0 -0.08733857 0">
          <inertial mass="1.52" pos="0.029812 -0.001045 -0.087934" fullinertia="0.0023773 0.0024123 0.0016595 -3.80017e-06 -0.0003908 1.84e-05"/>
          <joint name="left_hip_roll_joint" axis="1 0 0" range="-0.5236 2.9671"/>
          <geom class="shell" fromto="0.02 0 -0.02 0.02 0 -0.11" size="0.05"/>
          <body name="left_hip_yaw_link" pos="0.025001 0 -0.12412">
            <inertial mass="1.702" pos="-0.057709 -0.010981 -0.15078" fullinertia="0.0057774 0.0076124 0.003149 -0.000541101 -0.0023948 -0.000707202"/>
            <joint name="left_hip_yaw_joint" axis="0 0 1" range="-2.7576 2.7576"/>
            <geom class="shell" fromto="0 0 -0.01 -0.07 0 -0.16" size="0.048"/>
            <body name="left_knee_link" pos="-0.078273 0.0021489 -0.17734" quat="0.9961787 0 0.08733857 0">
              <inertial mass="1.932" pos="0.005457 0.003964 -0.12074" fullinertia="0.011329 0.011277 0.0015168 4.81665e-05 -4.48975e-05 -0.0007146"/>
              <joint name="left_knee_joint" axis="0 1 0" range="-0.087267 2.8798"/>
              <geom class="dark" fromto="0 -0.01 0 0 0.01 0" size="0.046"/>
              <geom class="shell" fromto="0.005 0 -0.04 0 0 -0.25" size="0.036"/>
              <body name="left_ankle_pitch_link" pos="0 -9.4445e-05 -0.30001">
                <inertial mass="0.074" pos="-0.007269 0 0.011137" fullinertia="8.4e-06 1.89e-05 1.26e-05 0 -2.89999e-06 0"/>
                <joint name="left_ankle_pitch_joint" axis="0 1 0" range="-0.87267 0.5236"/>
                <body name="left_ankle_roll_link" pos="0 0 -0.017558">
                  <inertial mass="0.608" pos="0.026505 0 -0.016425" fullinertia="0.0002231 0.0016161 0.0016667 2e-07 8.9101e-05 -1.00002e-07"/>
                  <joint name="left_ankle_roll_joint" axis="1 0 0" range="-0.2618 0.2618"/>
                  <geom class="trim" type="box" pos="0.035 0 -0.021" size="0.1 0.034 0.012"/>
                  <geom class="sole" pos="-0.05 0.025 -0.03"/>
                  <geom class="sole" pos="-0.05 -0.025 -0.03"/>
                  <geom class="sole" pos="0.12 0.03 -0.03"/>
                  <geom class="sole" pos="0.12 -0.03 -0.03"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="right_hip_pitch_link" pos="0 -0.064452 -0.1027">
        <inertial mass="1.35" pos="0.002741 -0.047791 -0.02606" fullinertia="0.001811 0.0014193 0.0012812 -3.68001e-05 -3.44002e-05 -0.000171"/>
        <joint name="right_hip_pitch_joint" axis="0 1 0" range="-2.5307 2.8798"/>
        <geom class="dark" fromto="0 -0.02 0 0 -0.05 -0.025" size="0.045"/>
        <body name="right_hip_roll_link" pos="0 -0.052 -0.030465" quat="0.9961787 0 -0.08733857 0">
          <inertial mass="1.52" pos="0.029812 0.001045 -0.087934" fullinertia="0.0023773 0.0024123 0.0016595 3.80017e-06 -0.0003908 -1.84e-05"/>
          <joint name="right_hip_roll_joint" axis="1 0 0" range="-2.9671 0.5236"/>
          <geom class="shell" fromto="0.02 0 -0.02 0.02 0 -0.11" size="0.05"/>
          <body name="right_hip_yaw_link" pos="0.025001 0 -0.12412">
            <inertial mass="1.702" pos="-0.057709 0.010981 -0.15078" fullinertia="0.0057774 0.0076124 0.003149 0.000541101 -0.0023948 0.000707202"/>
            <joint name="right_hip_yaw_joint" axis="0 0 1" range="-2.7576 2.7576"/>
            <geom class="shell" fromto="0 0 -0.01 -0.07 0 -0.16" size="0.048"/>
            <body name="right_knee_link" pos="-0.078273 -0.0021489 -0.17734" quat="0.9961787 0 0.08733857 0">
              <inertial mass="1.932" pos="0.005457 -0.003964 -0.12074" fullinertia="0.011329 0.011277 0.0015168 -4.8239e-05 4.48973e-05 0.000714601"/>
              <joint name="right_knee_joint" axis="0 1 0" range="-0.087267 2.8798"/>
              <geom class="dark" fromto="0 -0.01 0 0 0.01 0" size="0.046"/>
              <geom class="shell" fromto="0.005 0 -0.04 0 0 -0.25" size="0.036"/>
              <body name="right_ankle_pitch_link" pos="0 9.4445e-05 -0.30001">
                <inertial mass="0.074" pos="-0.007269 0 0.011137" fullinertia="8.4e-06 1.89e-05 1.26e-05 0 -2.89999e-06 0"/>
                <joint name="right_ankle_pitch_joint" axis="0 1 0" range="-0.87267 0.5236"/>
                <body name="right_ankle_roll_link" pos="0 0 -0.017558">
                  <inertial mass="0.608" pos="0.026505 0 -0.016425" fullinertia="0.0002231 0.0016161 0.0016667 -2e-07 8.9101e-05 1.00002e-07"/>
                  <joint name="right_ankle_roll_joint" axis="1 0 0" range="-0.2618 0.2618"/>
                  <geom class="trim" type="box" pos="0.035 0 -0.021" size="0.1 0.034 0.012"/>
                  <geom class="sole" pos="-0.05 0.025 -0.03"/>
                  <geom class="sole" pos="-0.05 -0.025 -0.03"/>
                  <geom class="sole" pos="0.12 0.03 -0.03"/>
                  <geom class="sole" pos="0.12 -0.03 -0.03"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="torso_link" pos="-0.0039635 0 0.044">
        <inertial mass="7.818" pos="0.00203158 0.000339683 0.184568" fullinertia="0.121698 0.109825 0.027522 3.11093e-05 -0.00374229 -1.55074e-05"/>
        <joint name="waist_yaw_joint" axis="0 0 1" range="-2.618 2.618"/>
        <geom class="shell" fromto="0 0 0.03 0 0 0.12" size="0.06"/>
        <geom class="shell" fromto="0 -0.03 0.2 0 0.03 0.2" size="0.085"/>
        <geom class="dark" fromto="0.01 0 0.38 0.01 0 0.42" size="0.06"/>
        <body name="left_shoulder_pitch_link" pos="0.0039563 0.10022 0.24778" quat="0.9902641 0.139201 1.38722e-05 -9.868681e-05">
          <inertial mass="0.718" pos="0 0.035892 -0.011628" fullinertia="0.0004291 0.000453 0.000423 -9.20002e-06 6.39978e-06 2.26001e-05"/>
          <joint name="left_shoulder_pitch_joint" axis="0 1 0" range="-3.0892 2.6704"/>
          <geom class="dark" fromto="0 0.01 0 0 0.04 -0.01" size="0.04"/>
          <body name="left_shoulder_roll_link" pos="0 0.038 -0.013831" quat="0.9902682 -0.139172 0 0">
            <inertial mass="0.643" pos="-0.000227 0.00727 -0.063243" fullinertia="0.0006177 0.0006912 0.0003894 -1.00008e-06 8.7e-06 -5.30032e-06"/>
            <joint name="left_shoulder_roll_joint" axis="1 0 0" range="-1.5882 2.2515"/>
            <geom class="shell" fromto="0 0.005 -0.02 0 0.005 -0.1" size="0.034"/>
            <body name="left_shoulder_yaw_link" pos="0 0.00624 -0.1032">
              <inertial mass="0.734" pos="0.010773 -0.002949 -0.072009" fullinertia="0.000998804 0.0010605 0.0004354 7.89971e-06 0.000141201 -2.85999e-05"/>
              <joint name="left_shoulder_yaw_joint" axis="0 0 1" range="-2.618 2.618"/>
              <geom class="shell" fromto="0 0 0 0.015 0 -0.08" size="0.031"/>
              <body name="left_elbow_link" pos="0.015783 0 -0.080518">
                <inertial mass="0.6" pos="0.064956 0.004454 -0.010062" fullinertia="0.0002891 0.0004152 0.0004197 6.53002e-05 1.72001e-05 -5.60009e-06"/>
                <joint name="left_elbow_joint" axis="0 1 0" range="-1.0472 2.0944"/>
                <geom class="shell" fromto="0 0 -0.005 0.12 0 -0.01" size="0.029"/>
                <body name="left_wrist_roll_rubber_hand" pos="0.1 0.00188791 -0.01">
                  <inertial mass="0.356929" pos="0.107947 0.00163512 0.00202245" quat="0.494051 0.504265 0.48416 0.516933" diaginertia="0.00200292 0.0019426 0.000195232"/>
                  <joint name="left_wrist_roll_joint" axis="1 0 0" range="-1.97222 1.97222"/>
                  <geom class="shell" fromto="0.03 0 0 0.1 0 0" size="0.026"/>
                  <geom class="dark" fromto="0.125 0 0 0.195 0 0" size="0.028"/>
                </body>
              </body>
            </body>
          </body>
        </body>
        <body name="right_shoulder_pitch_link" pos="0.0039563 -0.10021 0.24778" quat="0.9902641 -0.139201 1.38722e-05 9.868681e-05">
          <inertial mass="0.718" pos="0 -0.035892 -0.011628" fullinertia="0.0004291 0.000453 0.000423 9.20002e-06 6.39978e-06 -2.26001e-05"/>
          <joint name="right_shoulder_pitch_joint" axis="0 1 0" range="-3.0892 2.6704"/>
          <geom class="dark" fromto="0 -0.01 0 0 -0.04 -0.01" size="0.04"/>
          <body name="right_shoulder_roll_link" pos="0 -0.038 -0.013831" quat="0.9902682 0.139172 0 0">
            <inertial mass="0.643" pos="-0.000227 -0.00727 -0.063243" fullinertia="0.0006177 0.0006912 0.0003894 1.00008e-06 8.7e-06 5.30032e-06"/>
            <joint name="right_shoulder_roll_joint" axis="1 0 0" range="-2.2515 1.5882"/>
            <geom class="shell" fromto="0 -0.005 -0.02 0 -0.005 -0.1" size="0.034"/>
            <body name="right_shoulder_yaw_link" pos="0 -0.00624 -0.1032">
              <inertial mass="0.734" pos="0.010773 0.002949 -0.072009" fullinertia="0.000998804 0.0010605 0.0004354 -7.89971e-06 0.000141201 2.85999e-05"/>
              <joint name="right_shoulder_yaw_joint" axis="0 0 1" range="-2.618 2.618"/>
              <geom class="shell" fromto="0 0 0 0.015 0 -0.08" size="0.031"/>
              <body name="right_elbow_link" pos="0.015783 0 -0.080518">
                <inertial mass="0.6" pos="0.064956 -0.004454 -0.010062" fullinertia="0.0002891 0.0004152 0.0004197 -6.53002e-05 1.72001e-05 5.60009e-06"/>
                <joint name="right_elbow_joint" axis="0 1 0" range="-1.0472 2.0944"/>
                <geom class="shell" fromto="0 0 -0.005 0.12 0 -0.01" size="0.029"/>
                <body name="right_wrist_roll_rubber_hand" pos="0.1 -0.00188791 -0.01">
                  <inertial mass="0.356929" pos="0.107947 -0.00163512 0.00202245" quat="0.516933 0.48416 0.504265 0.494051" diaginertia="0.00200292 0.0019426 0.000195232"/>
                  <joint name="right_wrist_roll_joint" axis="1 0 0" range="-1.97222 1.97222"/>
                  <geom class="shell" fromto="0.03 0 0 0.1 0 0" size="0.026"/>
                  <geom class="dark" fromto="0.125 0 0 0.195 0 0" size="0.028"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <contact>
    <!-- The round shapes would meet in a squat, where the real parts clear each other. -->
    <exclude body1="pelvis" body2="left_hip_roll_link"/>
    <exclude body1="pelvis" body2="right_hip_roll_link"/>
  </contact>
</mujoco>
