"""Where commands come from: the robot's remote, a gamepad or the keyboard."""
