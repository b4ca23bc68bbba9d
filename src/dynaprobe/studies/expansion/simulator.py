"""Stage 3: a simulated autoscaled service, with exogenous load, node failures and scaling actions."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import softmax

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.studies.expansion.datasets import build_window_dataset, mask_random_steps
from dynaprobe.studies.expansion.extractors import CONTEXT, SENSITIVE, TYPED, WindowConcept
from dynaprobe.studies.expansion.task import ExpansionTask

ACTIONS = np.array([-2, 0, 2])
HORIZON_STEPS, BURN_IN_STEPS, ROLLOUT_COUNT = 6, 24, 32
# A replica serves a load of 1 and costs REPLICA_COST, in log latency. The policy acts every HORIZON_STEPS steps.
REPLICA_COST, EXPLORATION, SLOW_LOG_LATENCY = 0.25, 0.15, np.log(6)


class ServiceEnvironment(NamedTuple):
    load: float
    burstiness: float
    policy: str


ENVIRONMENTS = {
    "ordinary": ServiceEnvironment(5.0, 0.06, "latency"),
    "shifted workload": ServiceEnvironment(8.0, 0.10, "latency"),
    "changed policy": ServiceEnvironment(5.0, 0.06, "spare capacity"),
    "both shifts": ServiceEnvironment(8.0, 0.10, "spare capacity"),
}
VALIDATION = ServiceEnvironment(6.0, 0.07, "latency")


class ServiceState(NamedTuple):
    """The states of a batch of episodes. The load of each episode reverts to `base_load`."""

    base_load: Array
    load: Array
    queue: Array
    replicas: Array
    down: Array

    @property
    def capacity(self) -> Array:
        return self.replicas * np.where(self.down, 0.6, 1.0)

    @property
    def log_latency(self) -> Array:
        busy = np.minimum(self.load / self.capacity, 0.9)
        return np.log(1 / (1 - busy) + 4 * self.queue / self.capacity)

    def add_replicas(self, change: Array | np.integer) -> ServiceState:
        return self._replace(replicas=np.clip(self.replicas + change, 2, 40))

    def advance_step(self, burstiness: float, rng: np.random.Generator) -> ServiceState:
        """Return the next state. Draws do not depend on the state, so equal generators give common random numbers."""
        shock, uniform = rng.normal(size=self.load.shape), rng.random(self.load.shape)
        load = self.base_load * (self.load / self.base_load) ** 0.95 * np.exp(burstiness * shock)
        next_state = self._replace(load=load, down=uniform < np.where(self.down, 0.88, 0.012))
        return next_state._replace(queue=np.clip(self.queue + load - next_state.capacity, 0, 5 * load))


def compute_propensities(service: ServiceState, policy: str) -> Array:
    """Return the action probabilities of `policy`, shape (episode, action).

    The policy "latency" reacts to the latency, and "spare capacity" targets 2.2 replicas per unit of load.
    """
    demand = {
        "latency": 2.5 * (service.log_latency - np.log(4)),
        "spare capacity": 2.2 * service.load - service.replicas,
    }[policy]
    preferred = softmax(np.stack([-demand, np.ones_like(demand), demand], axis=1), axis=1)
    return (1 - EXPLORATION) * preferred + EXPLORATION / len(ACTIONS)


def simulate_rollout(
    service: ServiceState, change: Array | np.integer, burstiness: float, rng: np.random.Generator
) -> tuple[Array, ServiceState]:
    """Return the cost of `change` over HORIZON_STEPS steps relative to the current state, and the final state."""
    future, latencies = service.add_replicas(change), []
    for _ in range(HORIZON_STEPS):
        future = future.advance_step(burstiness, rng)
        latencies.append(future.log_latency)
    return np.mean(latencies, axis=0) - service.log_latency + REPLICA_COST * (
        future.replicas - service.replicas
    ), future


def estimate_true_costs(service: ServiceState, burstiness: float, seed: int) -> Array:
    """Return each action's mean cost over the same ROLLOUT_COUNT futures, shape (episode, action)."""
    copies = ServiceState(*(np.tile(values, (ROLLOUT_COUNT, 1)) for values in service))
    costs = [
        simulate_rollout(copies, change, burstiness, create_random_stream(seed, "futures"))[0]
        for change in ACTIONS
    ]
    return np.mean(costs, axis=1).T


def build_simulator_dataset(seed: int, window: int, windows: int) -> xr.Dataset:
    """Simulate the episodes of all environments, and extract the concepts of their last `window` steps."""
    specs = {"pool": (ENVIRONMENTS["ordinary"], 2 * windows), "validation": (VALIDATION, 3 * windows // 2)}
    specs |= {name: (environment, windows // 2) for name, environment in ENVIRONMENTS.items()}
    partitions = {
        name: _simulate_episodes(*spec, window, create_random_stream(seed, "simulator", name))
        for name, spec in specs.items()
    }
    in_distribution = partitions["ordinary"]
    partitions["gaps"] = in_distribution | {
        "signals": mask_random_steps(in_distribution["signals"], 0.3, create_random_stream(seed, "gaps"))
    }
    columns = {
        key: np.concatenate([partition[key] for partition in partitions.values()]) for key in in_distribution
    }
    columns["part"] = np.repeat(
        list(partitions), [len(partition["action"]) for partition in partitions.values()]
    )
    return build_window_dataset(
        dict(zip(("load", "latency", "replicas"), columns.pop("signals").swapaxes(0, 1), strict=True)),
        extra_concepts=[
            WindowConcept("node down", TYPED, columns["down"], "event"),
            WindowConcept("replicas added", TYPED, columns["action"] == 2, "action"),
            WindowConcept("replicas removed", TYPED, columns["action"] == 0, "action"),
            WindowConcept("usual workload", CONTEXT, columns.pop("usual")),
            WindowConcept("premium tenant", SENSITIVE, columns.pop("premium")),
        ],
        types={"load": "exogenous variable", "replicas": "control input"},
        thresholds={"latency": SLOW_LOG_LATENCY},
        labels=columns,
    )


def build_simulator_task(dataset: xr.Dataset, name: str, seed: int, seed_index: int) -> ExpansionTask:
    """Return the task "action-ranking" or "next-state" for one seed."""
    rng, partition = create_random_stream(seed, name, seed_index), dataset["part"].values
    rows = {label: np.flatnonzero(partition == label) for label in np.unique(partition)}
    pool, size = rng.permutation(rows["pool"]), len(rows["pool"]) // 2
    down, action, is_ranking = dataset["down"].values, dataset["action"].values, name == "action-ranking"
    slow, slow_next = (dataset["latencies"].values > SLOW_LOG_LATENCY).T
    units = np.arange(len(partition))
    units[rows["gaps"]] = rows["ordinary"]
    is_logged = action[:, None] == np.arange(len(ACTIONS))
    return ExpansionTask(
        "actions" if is_ranking else "values",
        np.where(is_logged, dataset["cost"].values[:, None], np.nan)
        if is_ranking
        else np.diff(dataset["latencies"].values),
        train=pool[:size],
        validation=rng.permutation(rows["validation"])[:size],
        refit=pool[size : size + size // 4],
        tests={label: rows[label] for label in ENVIRONMENTS},
        units=units,
        groups=2 * action + slow,
        regimes=np.where(down, 2, slow),
        rare=down if is_ranking else slow_next & ~slow,
        paired_rows={"nuisance": (rows["ordinary"], rows["gaps"])},
        transition=slow != slow_next,
        precursor=slow_next & ~slow,
        true_costs=dataset["true_cost"].values if is_ranking else None,
        propensities=dataset["propensity"].values,
        logged_actions=action,
        # Candidates are ranked before any action is taken.
        withheld_concepts=("replicas added", "replicas removed") if is_ranking else (),
    )


def _simulate_episodes(
    environment: ServiceEnvironment, count: int, window: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Return each episode's last window, the action logged after it, and the outcome."""
    premium = rng.random(count) < 0.3
    base_load = environment.load * np.exp(0.2 * rng.normal(size=count) + 0.2 * premium)
    service = ServiceState(
        base_load, base_load, np.zeros(count), np.ceil(1.5 * base_load), np.zeros(count, bool)
    )

    def sample_action() -> Array:
        return rng.multinomial(1, compute_propensities(service, environment.policy)).argmax(axis=1)

    history = []
    for remaining_steps in range(BURN_IN_STEPS + window, 0, -1):
        if remaining_steps % HORIZON_STEPS == 0:
            service = service.add_replicas(ACTIONS[sample_action()])
        service = service.advance_step(environment.burstiness, rng)
        history.append([service.load, service.log_latency + 0.03 * rng.normal(size=count), service.replicas])
    action = sample_action()
    cost, final_state = simulate_rollout(service, ACTIONS[action], environment.burstiness, rng)
    return {
        "signals": np.transpose(history[-window:], (2, 1, 0)),
        "usual": base_load,
        "premium": premium,
        "down": service.down,
        "action": action,
        "cost": cost,
        "latencies": np.stack([service.log_latency, final_state.log_latency], axis=1),
        "true_cost": estimate_true_costs(service, environment.burstiness, int(rng.integers(1 << 31))),
        "propensity": compute_propensities(service, ENVIRONMENTS["ordinary"].policy),
    }
