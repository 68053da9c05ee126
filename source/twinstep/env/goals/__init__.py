"""The terms of a task whose goals are data: its props, layout, predicates, rewards and skills."""
