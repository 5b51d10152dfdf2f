"""The statistics that OpenTinker asks a server for, of each of its jobs."""

from dataclasses import dataclass, field

from drillyard.core.records import Grade


@dataclass
class Tally:
    """An episode is counted when it ends or is abandoned."""

    samples: int = 0
    games: int = 0
    passed: int = 0
    interactions: int = 0
    game_steps: int = 0
    final_reward: float = 0
    sum_reward: float = 0
    avg_reward: float = 0

    def add(self, turns: int, grade: Grade | None, final_reward: float) -> None:
        self.samples += 1
        self.interactions += turns
        if grade:  # a fault or an abandoned episode is in no mean
            self.games += 1
            self.passed += grade.passed
            self.game_steps += turns
            self.final_reward += final_reward
            self.sum_reward += grade.reward
            self.avg_reward += grade.reward / max(turns, 1)

    def report(self) -> dict[str, float]:
        games = max(self.games, 1)
        return {
            "total_samples": self.samples,
            "games_in_step": self.games,
            "incomplete_samples": self.samples - self.games,
            "completion_rate": self.games / max(self.samples, 1),
            "success_rate": self.passed / games,
            "mean_final_reward": self.final_reward / games,
            "mean_sum_reward": self.sum_reward / games,
            "mean_avg_reward": self.avg_reward / games,
            "mean_game_steps": self.game_steps / games,
            "total_interactions": self.interactions,
        }


@dataclass
class Job:
    step: Tally = field(default_factory=Tally)
    cumulative: Tally = field(default_factory=Tally)
