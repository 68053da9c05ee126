"""Trains what turns a sentence and a picture into an order. `twinstep_deploy.arm.grounding` runs it."""
