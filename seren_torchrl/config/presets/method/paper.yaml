# The paper as written: the raw variance, rewards stored at collection, a fixed cost, plain critics and no priors.
all:
  uncertainty: value
  calibrate: false
  rewards: stored
  cost: fixed
  repeat_actions: false
  share_encoder: false
  normalize_rewards: false
  reward_floor: 0
  reward_ceiling: 0
  exploiter: {members: 3, mask_probability: 0.2, prior_scale: 0}
# Table 3's cost, discounts and ensembles. The paper gives no sizes for small tasks, so they are the recipe's.
discrete:
  gate: learned
  beta: 3.0e-5
  exploiter: {gamma: 0.99, double: true, dueling: true}
  explorer: {gamma: 0.8, members: 1, double: true, dueling: true}
  switcher: {gamma: 0.99, members: 3, mask_probability: 0.2, double: true, dueling: true}
# Table 2, with its missing values filled from the Stable-Baselines3 zoo's PyBullet SAC, which its other values match.
continuous:
  gate: stochastic
  beta: 0.01
  warmup_frames: 10_000
  buffer_size: 300_000
  round_frames: 8
  exploiter:
    hidden: [256, 256]
    lr: 7.3e-4
    gamma: 0.98
    tau: 0.02
    batch_size: 256
    update_interval: 1
    n_steps: 1
    temperature: 1.0
    pessimistic_actor: true
  explorer:
    hidden: [256, 256]
    members: 2
    lr: 1.0e-4
    gamma: 0.6
    tau: 0.02
    batch_size: 256
    update_interval: 4
    temperature: 1.0
    adapt_temperature: true
    backup_entropy: true
    task_weight: 0
  switcher:
    hidden: [64, 64]
    members: 2
    lr: 1.0e-4
    gamma: 0.98
    tau: 0.02
    batch_size: 256
    update_interval: 4
    temperature: 1.0
    adapt_temperature: true
    cross_entropy: false
# The rest of Table 3, with its missing values filled from DrQ.
atari:
  explorer: &table3 {hidden: [256], lr: 1.0e-4, batch_size: 256, n_steps: 10, update_interval: 1}
  switcher: *table3
  exploiter: {<<: *table3, epsilon: 0, adam_eps: 1.5e-4}
