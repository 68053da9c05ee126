"""SmolVLA, π0 and π0.5 as flow policies. LeRobot runs the networks, and is imported only when one is opened."""
