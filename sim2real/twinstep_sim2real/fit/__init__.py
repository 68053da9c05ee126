"""Fits a robot's dynamics to its logs. `fitting.fit_robot` is the call behind `twinstep twin fit`."""
