# The defaults and presets with which runs of formats 1 and 2 were resolved. Never update these: such runs do not
# record their overrides, which are recovered as the differences from this file.
defaults: {num_envs: 1, collectors: 0, collector_backend: process, frames: 30_000, progress: true, logger: null,
  checkpoint_seconds: null, device: cpu, threads: 1, precision: float32, update_mode: traced, warmup_frames: 1000,
  round_frames: 20, buffer_size: 300_000, normalize_observations: true, normalize_rewards: false, reward_floor: 0,
  reward_ceiling: 0, clip_rewards: false, terminal_on_life_loss: false, share_encoder: true, uncertainty: value,
  gate: learned, beta: 0.3, patience: 12_000, target_rate: 0.2, switch_schedule: [[0, 1.0], [20_000, 0.05]], bonus: 0,
  min_burst: 1, repeat_actions: false, calibrate: true, rewards: exact, augment: {intensity: 0, shift: 0},
  eval: {interval: 1000, episodes: 5, max_steps: 10_000, epsilon: 0, final_frames: 0, stop_at: null},
  source: {<<: &network {hidden: [64, 64], lr: 1.0e-3, adam_eps: 1.0e-8, max_grad_norm: 0, batch_size: 64},
    members: 3, update_interval: 4, features: 16, sequence_length: 4},
  exploiter: {<<: &role {<<: *network, members: 1, update_interval: 2, mask_probability: 0, prior_scale: 0, gamma: 0.99,
    n_steps: 1, tau: 0.05, double: true, dueling: false, epsilon: 0, temperature: 0.1, adapt_temperature: true,
    action_noise: 0.1, policy_delay: 2}, epsilon_frames: 0, pessimistic_actor: false, gap_gain: 0},
  explorer: {<<: *role, backup_entropy: false, task_weight: 0},
  switcher: {<<: *role, cross_entropy: true}}
recipe:
  atari: {frames: 100000, warmup_frames: 1600, round_frames: 8, buffer_size: 100000, eval: {interval: 10000,
    max_steps: 27000, epsilon: 0.001, final_frames: 125000}, precision: auto, normalize_observations: false,
    clip_rewards: true, terminal_on_life_loss: true, augment: {intensity: 0.05}, gate: value_gap, repeat_actions: true,
    exploiter: {hidden: [256], dueling: true, lr: 0.0001, adam_eps: 4.0e-05, max_grad_norm: 10, tau: 1, batch_size: 32,
    members: 3, mask_probability: 0.2, n_steps: 10, update_interval: 1, epsilon: 0.01}, explorer: {hidden: [256],
    dueling: true, lr: 0.0001, adam_eps: 0.00015, max_grad_norm: 10, tau: 1, batch_size: 32, gamma: 0.8,
    update_interval: 8, epsilon: 0.1}, switcher: {hidden: [64], dueling: true, lr: 0.0001, adam_eps: 0.00015,
    max_grad_norm: 10, tau: 1, batch_size: 32, gamma: 0.8, update_interval: 8, epsilon: 0.01, adapt_temperature: false}}
  continuous: {frames: 30000, warmup_frames: 1000, eval: {interval: 2000}, gate: learned, normalize_rewards: true,
    exploiter: {members: 3, mask_probability: 0.2, lr: 0.00073, tau: 0.02, update_interval: 4, n_steps: 5,
    temperature: 0.02}, explorer: {members: 2, gamma: 0.95, tau: 0.02, update_interval: 4, temperature: 0.05,
    adapt_temperature: false, action_noise: 0.5}, switcher: {gamma: 0.9, tau: 0.02, update_interval: 4, epsilon: 0.02,
    adapt_temperature: false}}
  discrete: {frames: 30000, warmup_frames: 100, gate: value_gap, reward_floor: 0.1, exploiter: {members: 5,
    prior_scale: 3.0}, explorer: {gamma: 0.95, lr: 0.003, tau: 1, epsilon: 0.01, double: false}, switcher: {gamma: 0.95,
    epsilon: 0.01, double: false, adapt_temperature: false}}
  minigrid: {frames: 100000, warmup_frames: 500, buffer_size: 100000, uncertainty: episodic, gate: learned,
    patience: 100000, exploiter: {members: 2, gamma: 0.95, lr: 0.0006, tau: 0.1, n_steps: 3, gap_gain: 0.7,
    epsilon: 0.2, double: false}, explorer: {gamma: 0.8, epsilon: 0.3, update_interval: 4, double: false},
    switcher: {gamma: 0.9, epsilon: 0.05, update_interval: 8, double: false, adapt_temperature: false}}
  mujoco: {frames: 1000000, warmup_frames: 5000, round_frames: 8, buffer_size: 1000000, eval: {interval: 5000},
    precision: auto, normalize_observations: false, gate: stochastic, exploiter: {hidden: [256, 256], members: 3,
    mask_probability: 0, gamma: 0.98, lr: 0.00073, tau: 0.02, batch_size: 256, update_interval: 1, temperature: 1.0},
    explorer: {hidden: [256, 256], members: 2, gamma: 0.9, tau: 0.02, batch_size: 256, update_interval: 8,
    temperature: 0.05, adapt_temperature: false, task_weight: 1}, switcher: {gamma: 0.9, tau: 0.02, batch_size: 128,
    update_interval: 8, epsilon: 0.02, adapt_temperature: false}}
  pixels: {frames: 100000, warmup_frames: 1000, round_frames: 8, buffer_size: 100000, eval: {interval: 5000},
    precision: auto, augment: {intensity: 0.05}, gate: learned, exploiter: {hidden: [256], dueling: true, lr: 0.0003,
    max_grad_norm: 10, tau: 0.02, batch_size: 32, members: 3, mask_probability: 0.2, n_steps: 3},
    explorer: {hidden: [256], dueling: true, lr: 0.0003, max_grad_norm: 10, tau: 0.02, batch_size: 32, gamma: 0.8,
    update_interval: 8, epsilon: 0.1, temperature: 0.05, adapt_temperature: false}, switcher: {hidden: [64],
    dueling: true, lr: 0.0003, max_grad_norm: 10, tau: 0.02, batch_size: 32, gamma: 0.8, update_interval: 8,
    epsilon: 0.01, adapt_temperature: false}}
method:
  base: {all: {gate: none, repeat_actions: false, exploiter: {mask_probability: 0, prior_scale: 0}},
    discrete: {exploiter: {members: 1, epsilon: 0.05, epsilon_frames: 5000}}, continuous: {exploiter: {members: 2,
    pessimistic_actor: true}}, minigrid: {exploiter: {epsilon: 0.2}}, atari: {exploiter: {epsilon: 0.01,
    adam_eps: 0.00015}}}
  bootstrapped: {all: {gate: none, repeat_actions: false, learner: bootstrapped, exploiter: {members: 20,
    prior_scale: 3.0}}}
  ensemble: {all: {gate: none, repeat_actions: false}, discrete: {exploiter: {epsilon: 0.05, epsilon_frames: 5000}},
    minigrid: {exploiter: {epsilon: 0.2}}, atari: {exploiter: {epsilon: 0.01}}}
  intrinsic: {extends: ensemble, all: {bonus: 0.01}, continuous: {bonus: 0.1}}
  paper: {all: {uncertainty: value, calibrate: false, rewards: stored, cost: fixed, repeat_actions: false,
    share_encoder: false, normalize_rewards: false, reward_floor: 0, exploiter: {members: 3, mask_probability: 0.2,
    prior_scale: 0}}, discrete: {gate: learned, beta: 3.0e-05, exploiter: {gamma: 0.99, double: true, dueling: true},
    explorer: {gamma: 0.8, members: 1, double: true, dueling: true}, switcher: {gamma: 0.99, members: 3,
    mask_probability: 0.2, double: true, dueling: true}}, continuous: {gate: stochastic, beta: 0.01,
    warmup_frames: 10000, buffer_size: 300000, round_frames: 8, exploiter: {hidden: [256, 256], lr: 0.00073,
    gamma: 0.98, tau: 0.02, batch_size: 256, update_interval: 1, n_steps: 1, temperature: 1.0, pessimistic_actor: true},
    explorer: {hidden: [256, 256], members: 2, lr: 0.0001, gamma: 0.6, tau: 0.02, batch_size: 256, update_interval: 4,
    temperature: 1.0, adapt_temperature: true, backup_entropy: true, task_weight: 0}, switcher: {hidden: [64, 64],
    members: 2, lr: 0.0001, gamma: 0.98, tau: 0.02, batch_size: 256, update_interval: 4, temperature: 1.0,
    adapt_temperature: true, cross_entropy: false}}, atari: {explorer: {hidden: [256], lr: 0.0001, batch_size: 256,
    n_steps: 10, update_interval: 1}, switcher: {hidden: [256], lr: 0.0001, batch_size: 256, n_steps: 10,
    update_interval: 1}, exploiter: {hidden: [256], lr: 0.0001, batch_size: 256, n_steps: 10, update_interval: 1,
    epsilon: 0, adam_eps: 0.00015}}}
  random_switch: {all: {gate: random, repeat_actions: false}}
  rnd: {extends: base, all: {uncertainty: rnd, bonus: 0.01}}
  seren: {all: {}}
# Where format 1 differs.
format1:
  recipe:
    atari: {exploiter: {adam_eps: 1.5e-4}}
    continuous: {normalize_rewards: false, exploiter: {n_steps: 1, temperature: 0.1}}
    discrete: {reward_floor: 0, exploiter: {members: 3, mask_probability: 0.2, prior_scale: 1.0},
      explorer: {lr: 1.0e-3, tau: 0.05}}
    minigrid: {warmup_frames: 3000, uncertainty: value, explorer: {lr: 3.0e-4, epsilon: 0.8, update_interval: 8},
      exploiter: {members: 3, mask_probability: 0.2, gamma: 0.88, lr: 2.0e-4, n_steps: 1, gap_gain: 0, epsilon: 0},
      switcher: {lr: 3.0e-4}}
    mujoco: {exploiter: {mask_probability: 0.2}, explorer: {task_weight: 0}}
  method:
    base: {minigrid: {exploiter: {epsilon: 0.05}}}
    ensemble: {minigrid: {exploiter: {epsilon: 0.05}}}
    intrinsic: {continuous: {bonus: 0.01}}
