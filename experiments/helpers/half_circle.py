"""Navigation with sparse rewards, after Rakelly et al. (2019), as a Gymnasium environment."""

import gymnasium
import numpy as np

STRIDE, SIGHT, EDGE, STEPS, NOISE = 0.1, 0.3, 1.3, 20, 0.05


def goal_at(angle: float | np.ndarray) -> np.ndarray:
    return np.stack([np.cos(angle), np.sin(angle)], -1)


def nearness(points: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """It falls from 1 at the goal to 0 at the edge of its sight."""
    return np.maximum(1 - np.square(points - goal).sum(-1) / SIGHT**2, 0)


class HalfCircle(gymnasium.Env):
    """A point starts at the origin, and its goal is hidden on the upper half of the unit circle.

    It observes its position. An action is a move of up to one stride. The reward is the nearness of the
    goal, with noise, less `cost` for each unit moved. The goal stays over episodes, until `reset` gets a
    seed. `options={"start": point}` starts elsewhere.
    """

    def __init__(self, cost: float = 0) -> None:
        self.observation_space = gymnasium.spaces.Box(-EDGE, EDGE, (2,), np.float64)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float64)
        self.cost, self.goal = cost, None

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None or self.goal is None:
            self.goal = goal_at(self.np_random.uniform(0, np.pi))
        self._position, self._steps = np.array((options or {}).get("start", (0, 0)), float), 0
        return self._position.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        before, move = self._position, STRIDE * action / max(np.hypot(*action), 1)
        self._position, self._steps = (before + move).clip(-EDGE, EDGE), self._steps + 1
        near, paid = nearness(self._position, self.goal), self.cost * np.hypot(*(self._position - before))
        reward = float(near + NOISE * self.np_random.normal() - paid)
        info = {"paid": float(paid), "is_success": bool(near > 0)}
        return self._position.copy(), reward, False, self._steps >= STEPS, info
