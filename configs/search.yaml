# Which is best once PinSAGE, GraphSAGE and the no-graph control have had the same amount of tuning?
# Each variant gets 16 candidates, judged on validation alone, and its winner is run across the seeds.
name: search
data:
  source: ml-1m
defaults:
  model:
    hidden: {grid: [16, 32]}
  train:
    epochs: 18
    batches: 1000
    learning_rate: {range: [5e-5, 1e-2], log: true}
variants:
  pinsage:
    sampler:
      neighbors: {range: [2, 10]}
      restart: {range: [0.1, 0.9]}
  sage:
    model: {name: sage}
    sampler:
      neighbors: {range: [2, 10]}
  no-graph: {model: {name: none}}
  popularity: {model: {name: popularity}}
search: {trials: 16}
seeds: [1, 2, 3]
