# Atari 100K: SEREN-Eff-DQN. The sizes are the paper's Table 3, with one encoder and batches of 32.
frames: 100_000
warmup_frames: 1600
round_frames: 8
buffer_size: 100_000
eval: {interval: 10_000, max_steps: 27_000, epsilon: 0.001, final_frames: 125_000}
precision: auto
normalize_observations: false
clip_rewards: true
terminal_on_life_loss: true
augment: {intensity: 0.05}
gate: value_gap
repeat_actions: true
exploiter:
  <<: &learner {hidden: [256], dueling: true, lr: 1.0e-4, adam_eps: 1.5e-4, max_grad_norm: 10, tau: 1, batch_size: 32}
  members: 3
  mask_probability: 0.2
  # Each head gets 0.8 / 3 of a single head's gradient, and with sparse rewards Adam's ε sets the step size.
  adam_eps: 4.0e-5
  n_steps: 10
  update_interval: 1
  # At a low switch rate, a greedy policy can stall for thousands of steps in a game that waits for FIRE.
  epsilon: 0.01
explorer: {<<: *learner, gamma: 0.8, update_interval: 8, epsilon: 0.1}
switcher: {<<: *learner, hidden: [64], gamma: 0.8, update_interval: 8, epsilon: 0.01, adapt_temperature: false}
