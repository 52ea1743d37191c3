# Our default recipe against the one that the thesis's text words, one change at a time.
name: recipe
data:
  source: ml-1m
defaults:
  model: {name: pinsage, layers: 2, hidden: 16}
  sampler: {name: walk, walks: 20, length: 2, restart: 0.5, on_restart: return, neighbors: 3}
  objective: {positives: cointeracted, negatives: uniform, loss: margin}
  train: {epochs: 100, batches: 1000, batch_size: 32, learning_rate: 5e-5}
  evaluate: {k: [5, 10, 50, 200], protocol: thesis}
variants:
  pinsage: {}
  dot_product: {evaluate: {score: dot}}
  distant: {objective: {negatives: distant}}
  difference: {objective: {loss: difference}}
  as_worded: {model: {skip: none}, objective: {negatives: distant, loss: difference}}
  lazy_adam: {train: {optimizer: lazy_adam}}  # not from the thesis: the optimiser for large catalogues
  lazy_adam_faster: {train: {optimizer: lazy_adam, learning_rate: 1e-4}}
  popularity: {model: {name: popularity}}
seeds: [1, 2, 3, 4, 5]
