from dataclasses import dataclass


@dataclass(frozen=True)
class Surroundings:
    @classmethod
    def read(cls, scene, twin):
        return cls()

    def around(self, task):
        return task
