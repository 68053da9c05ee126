<!-- Franka Panda with its hand. Offsets, masses, inertias and ranges are the maker's; shapes and cameras are
     twinstep's. Gravity is compensated, as the arm's own controller does. -->
<mujoco model="panda">
  <compiler angle="radian"/>
  <default>
    <joint damping="1" armature="0.1" range="-2.8973 2.8973"/>
    <geom type="capsule" contype="0" conaffinity="0" rgba="0.8 0.8 0.78 1"/>
    <default class="solid">
      <geom type="box" contype="1" conaffinity="1"/>
    </default>
    <default class="finger">
      <joint type="slide" axis="0 1 0" range="0 0.04"/>
      <geom type="box" contype="1" conaffinity="1" rgba="0.62 0.6 0.56 1"/>
    </default>
  </default>
  <worldbody>
    <body name="link0">
      <inertial pos="-0.041018 -0.00014 0.049974" mass="0.629769" fullinertia="0.00315 0.00388 0.004285 8.2904e-7 0.00015 8.2299e-6"/>
      <geom type="box" pos="-0.04 0 0.07" size="0.11 0.09 0.07"/>
      <camera name="front" pos="0.76 0 0.34" xyaxes="0 1 0 -0.74 0 0.673" fovy="58"/>
      <body name="link1" pos="0 0 0.333" gravcomp="1">
        <joint name="joint1"/>
        <inertial pos="0.003875 0.002081 -0.04762" mass="4.970684" fullinertia="0.70337 0.70661 0.009117 -0.000139 0.006772 0.019169"/>
        <geom fromto="0 0 -0.19 0 -0.04 -0.02" size="0.058"/>
        <body name="link2" quat="1 -1 0 0" gravcomp="1">
          <joint name="joint2" range="-1.7628 1.7628"/>
          <inertial pos="-0.003141 -0.02872 0.003495" mass="0.646926" fullinertia="0.007962 0.02811 0.025995 -0.003925 0.010254 0.000704"/>
          <geom fromto="0 0 0.05 0 -0.17 0" size="0.058"/>
          <body name="link3" pos="0 -0.316 0" quat="1 1 0 0" gravcomp="1">
            <joint name="joint3"/>
            <inertial pos="0.027518 0.039252 -0.066502" mass="3.228604" fullinertia="0.037242 0.036155 0.01083 -0.004761 -0.011396 -0.012805"/>
            <geom fromto="0 0 -0.11 0.0825 0.05 0" size="0.055"/>
            <body name="link4" pos="0.0825 0 0" quat="1 1 0 0" gravcomp="1">
              <joint name="joint4" range="-3.0718 -0.0698"/>
              <inertial pos="-0.05317 0.104419 0.027454" mass="3.587895" fullinertia="0.025853 0.019552 0.028323 0.007796 -0.001332 0.008641"/>
              <geom fromto="0 0 0.05 -0.0825 0.1 0" size="0.055"/>
              <body name="link5" pos="-0.0825 0.384 0" quat="1 -1 0 0" gravcomp="1">
                <joint name="joint5"/>
                <inertial pos="-0.011953 0.041065 -0.038437" mass="1.225946" fullinertia="0.035549 0.029474 0.008627 -0.002117 -0.004037 0.000229"/>
                <geom fromto="0 0 -0.24 0 0.07 -0.01" size="0.048"/>
                <body name="link6" quat="1 1 0 0" gravcomp="1">
                  <joint name="joint6" range="-0.0175 3.7525"/>
                  <inertial pos="0.060149 -0.014117 -0.010517" mass="1.666555" fullinertia="0.001964 0.004354 0.005433 0.000109 -0.001158 0.000341"/>
                  <geom fromto="0 0 0.005 0.088 0.02 0" size="0.047"/>
                  <body name="link7" pos="0.088 0 0" quat="1 1 0 0" gravcomp="1">
                    <joint name="joint7"/>
                    <inertial pos="0.010517 -0.004252 0.061597" mass="0.735522" fullinertia="0.012516 0.010027 0.004815 -0.000428 -0.001196 -0.000741"/>
                    <geom type="cylinder" fromto="0 0 0.03 0 0 0.1" size="0.044"/>
                    <body name="hand" pos="0 0 0.107" quat="0.9238795 0 0 -0.3826834" gravcomp="1">
                      <inertial pos="-0.01 0 0.03" mass="0.73" diaginertia="0.001 0.0025 0.0017"/>
                      <geom class="solid" pos="0 0 0.03" size="0.026 0.1 0.036"/>
                      <camera name="wrist" pos="-0.06 0 0.04" xyaxes="0 1 0 -0.74 0 0.673" fovy="80"/>
                      <body name="left_finger" pos="0 0 0.0584" childclass="finger" gravcomp="1">
                        <joint name="finger_joint1"/>
                        <inertial pos="0 0 0" mass="0.015" diaginertia="2.375e-6 2.375e-6 7.5e-7"/>
                        <geom pos="0 0.0055 0.027" size="0.0085 0.0055 0.027"/>
                      </body>
                      <body name="right_finger" pos="0 0 0.0584" quat="0 0 0 1" childclass="finger" gravcomp="1">
                        <joint name="finger_joint2"/>
                        <inertial pos="0 0 0" mass="0.015" diaginertia="2.375e-6 2.375e-6 7.5e-7"/>
                        <geom pos="0 0.0055 0.027" size="0.0085 0.0055 0.027"/>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <equality>
    <joint joint1="finger_joint1" joint2="finger_joint2" solimp="0.95 0.99 0.001" solref="0.005 1"/>
  </equality>
  <keyframe>
    <key name="table" qpos="0 0.2375 0 -2.5485 0 2.786 -0.7854 0.028 0.028"/>
  </keyframe>
</mujoco>
