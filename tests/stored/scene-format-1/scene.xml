<mujoco model="scene">
  <compiler angle="radian" assetdir="assets" />
  <statistic extent="1" center="0.2 0 0.05" />
  <visual>
    <headlight ambient="0.5 0.5 0.5" diffuse="0 0 0" specular="0 0 0" />
  </visual>
  <asset>
    <mesh name="table" file="table.obj" inertia="shell" />
    <texture name="table" type="2d" file="table.png" />
    <material name="table" texture="table" emission="1" specular="0" />
    <mesh name="yellow_object_piece_0" file="yellow_object_piece_0.stl" />
  </asset>
  <worldbody>
    <light type="directional" dir="-0.3 0.2 -1" diffuse="0.55 0.55 0.55" specular="0 0 0" castshadow="false" />
    <geom type="mesh" mesh="table" material="table" contype="0" conaffinity="0" mass="0" />
    <geom name="table" type="box" size="0.5 0.5 0.01" pos="0.2 0 -0.01" euler="0 0 -1.5708" group="3" />
    <body name="red_cube" pos="0.22 -0.06 0.0125" euler="0 0 0">
      <freejoint />
      <geom size="0.0125 0.0125 0.0125" pos="0 0 0" mass="0.02" type="box" rgba="0.8 0.1 0.1 1" group="0" />
    </body>
    <body name="blue_cylinder" pos="0.23 0.02 0.0125" euler="0 0 0">
      <freejoint />
      <geom size="0.013 0.016" pos="0 0 0.0035" mass="0.02" type="cylinder" rgba="0.1 0.2 0.8 1" group="0" />
    </body>
    <body name="yellow_object" pos="0.21 0.09 0.012" euler="0 0 0">
      <freejoint />
      <geom mesh="yellow_object_piece_0" pos="0 0 -0.012" mass="0.02" type="mesh" rgba="0.9 0.8 0.1 1" group="0" />
    </body>
    <body name="white_box" pos="0.19 -0.11 0.0125" euler="0 0 0">
      <freejoint />
      <geom size="0.03 0.015 0.025" pos="0 0 0.0125" mass="0.1" type="box" rgba="0.9 0.9 0.9 1" group="0" />
    </body>
    <body name="grey_cylinder" pos="0.31 0 0.0125" euler="0 0 0">
      <freejoint />
      <geom size="0.025 0.02" pos="0 0 0.0075" mass="0.1" type="cylinder" rgba="0.5 0.5 0.5 1" group="0" />
    </body>
  </worldbody>
</mujoco>
