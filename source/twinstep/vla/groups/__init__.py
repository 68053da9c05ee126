"""Learning from whole episodes, played in waves beside the learner: GRPO and distillation."""
