# jaxrl-tab sweep examples/study.yaml --out study.nc --plot study.png
# jaxrl-tab plot study.nc --against scale --log xy --out scales.png
envs:
  - {name: garnet, n_states: 10, n_actions: 3, branching: 3, reward_noise: bernoulli, count: 100}
agents:
  - {name: ucrl2, scale: [0.1, 0.3, 1]}
  - {name: ucrl2b, scale: [0.1, 0.3, 1]}
  - {name: klucrl, scale: [0.1, 0.3, 1]}
  - psrl
seeds: 10
steps: 1e5
