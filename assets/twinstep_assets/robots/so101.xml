<!-- SO-101 follower arm. Offsets, masses, inertias and ranges are the maker's; shapes and cameras are twinstep's. -->
<mujoco model="so101">
  <compiler angle="radian"/>
  <default>
    <geom type="box" contype="0" conaffinity="0" rgba="0.62 0.6 0.56 1"/>
    <default class="solid">
      <geom contype="1" conaffinity="1"/>
    </default>
  </default>
  <worldbody>
    <body name="base">
      <inertial pos="0.0137179 -0.000052 0.0334843" mass="0.147" fullinertia="1.14686e-4 1.36117e-4 1.30364e-4 -4.59787e-7 4.97151e-6 9.75275e-8"/>
      <geom pos="0.02 0 0.034" size="0.044 0.045 0.034"/>
      <camera name="front" pos="0.44 0 0.33" xyaxes="0 1 0 -0.79 0 0.613" fovy="56"/>
      <body name="shoulder" pos="0.0388353 0 0.0624" quat="0 0 -1 0">
        <joint name="shoulder_pan" range="-1.919862 1.919862"/>
        <inertial pos="-0.0307604 -0.0000167 -0.0252713" mass="0.100006" fullinertia="8.3759e-5 8.10403e-5 2.39783e-5 7.55525e-8 -1.16342e-6 1.54663e-7"/>
        <geom pos="-0.025 0 -0.03" size="0.024 0.024 0.034"/>
        <body name="upper_arm" pos="-0.0303992 -0.0182778 -0.0542" quat="0.5 -0.5 -0.5 -0.5">
          <joint name="shoulder_lift" range="-1.745329 1.745329"/>
          <inertial pos="-0.0898471 -0.0083822 0.0184089" mass="0.103" fullinertia="4.08002e-5 1.47318e-4 1.42487e-4 -1.97819e-5 -4.03016e-8 8.97326e-9"/>
          <geom pos="-0.059 -0.008 0.02" size="0.071 0.02 0.028"/>
          <body name="lower_arm" pos="-0.11257 -0.028 0" quat="0.707107 0 0 0.707107">
            <joint name="elbow_flex" range="-1.69 1.69"/>
            <inertial pos="-0.0980701 0.0032438 0.0182831" mass="0.104" fullinertia="2.87438e-5 1.59844e-4 1.4529e-4 7.41152e-6 1.26409e-6 -4.90188e-8"/>
            <geom pos="-0.066 0.002 0.02" size="0.078 0.014 0.026"/>
            <body name="wrist" pos="-0.1349 0.0052 0" quat="0.707107 0 0 -0.707107">
              <joint name="wrist_flex" range="-1.658063 1.658063"/>
              <inertial pos="-0.0001033 -0.0386143 0.0281156" mass="0.079" fullinertia="3.68263e-5 2.5391e-5 2.1e-5 1.7893e-8 -5.28128e-8 3.6412e-6"/>
              <geom pos="0 -0.027 0.022" size="0.016 0.037 0.028"/>
              <body name="gripper" pos="0 -0.0611 0.0181" quat="0.0172091 -0.0172091 0.706897 0.706897">
                <joint name="wrist_roll" range="-2.743847 2.841206"/>
                <inertial pos="0.0002136 0.0002451 -0.025187" mass="0.087" fullinertia="2.75087e-5 4.33657e-5 3.45059e-5 -3.35241e-7 -5.7352e-6 -5.17847e-8"/>
                <geom pos="-0.002 0 -0.019" size="0.032 0.022 0.019"/>
                <geom class="solid" pos="-0.0132 0 -0.071" size="0.0053 0.007 0.0334"/>
                <site name="grasp" pos="0.015 0 -0.092" group="5"/>
                <camera name="wrist" pos="0.012 0.055 -0.03" xyaxes="1 0 0 0 0.85 -0.527" fovy="80"/>
                <body name="jaw" pos="0.0202 0.0188 -0.0234" quat="0.707107 0.707107 0 0">
                  <joint name="gripper" range="-0.174533 1.745329"/>
                  <inertial pos="-0.001575 -0.0300244 0.0192755" mass="0.012" fullinertia="6.61427e-6 1.89032e-6 5.28738e-6 -3.19807e-7 -5.90717e-9 -1.09945e-7"/>
                  <geom class="solid" pos="-0.0044 -0.05 0.0189" size="0.005 0.032 0.007" euler="0 0 -0.1"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
