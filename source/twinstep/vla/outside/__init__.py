"""What a flow policy needs to act in `gym:ID` tasks, which have no twinstep robot."""
