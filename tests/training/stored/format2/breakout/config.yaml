format_version: 2
env: ALE/Breakout-v5
env_kwargs: {}
env_wrappers: []
num_envs: 1
collectors: 0
collector_backend: process
recipe: atari
method: seren
seed: 0
frames: 32
progress: false
logger: null
checkpoint_seconds: null
eval:
  interval: 0
  episodes: 1
  max_steps: 10
  epsilon: 0.001
  final_frames: 0
  stop_at: null
device: cpu
threads: 1
precision: float32
update_mode: traced
warmup_frames: 16
round_frames: 8
buffer_size: 16
normalize_observations: false
normalize_rewards: false
reward_floor: 0.0
clip_rewards: true
terminal_on_life_loss: true
share_encoder: true
augment:
  intensity: 0.05
  shift: 0
learner: dqn
uncertainty: value
gate: value_gap
cost: relative
beta: 0.3
patience: 12000
target_rate: 0.2
switch_schedule:
- - 0
  - 1.0
- - 20000
  - 0.05
bonus: 0.0
min_burst: 1
repeat_actions: true
calibrate: true
rewards: exact
exploiter:
  hidden:
  - 2
  members: 3
  lr: 0.0001
  adam_eps: 4.0e-05
  max_grad_norm: 10.0
  batch_size: 2
  update_interval: 8.0
  mask_probability: 0.2
  prior_scale: 0.0
  gamma: 0.99
  n_steps: 10
  tau: 1.0
  double: true
  dueling: true
  epsilon: 0.01
  temperature: 0.1
  adapt_temperature: true
  action_noise: 0.1
  policy_delay: 2
  epsilon_frames: 0
  pessimistic_actor: false
  gap_gain: 0.0
explorer:
  hidden:
  - 2
  members: 1
  lr: 0.0001
  adam_eps: 0.00015
  max_grad_norm: 10.0
  batch_size: 2
  update_interval: 8.0
  mask_probability: 0.0
  prior_scale: 0.0
  gamma: 0.8
  n_steps: 1
  tau: 1.0
  double: true
  dueling: true
  epsilon: 0.1
  temperature: 0.1
  adapt_temperature: true
  action_noise: 0.1
  policy_delay: 2
  backup_entropy: false
  task_weight: 0.0
switcher:
  hidden:
  - 64
  members: 1
  lr: 0.0001
  adam_eps: 0.00015
  max_grad_norm: 10.0
  batch_size: 32
  update_interval: 8.0
  mask_probability: 0.0
  prior_scale: 0.0
  gamma: 0.8
  n_steps: 1
  tau: 1.0
  double: true
  dueling: true
  epsilon: 0.01
  temperature: 0.1
  adapt_temperature: false
  action_noise: 0.1
  policy_delay: 2
  cross_entropy: true
source:
  hidden:
  - 64
  - 64
  members: 3
  lr: 0.001
  adam_eps: 1.0e-08
  max_grad_norm: 0.0
  batch_size: 64
  update_interval: 4.0
  features: 16
  sequence_length: 4
