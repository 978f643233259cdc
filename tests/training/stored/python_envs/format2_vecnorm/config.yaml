format_version: 2
env: <Pendulum-v1>
env_kwargs: {}
env_wrappers: []
num_envs: 1
collectors: 0
collector_backend: process
recipe: continuous
method: base
seed: 0
frames: 40
progress: false
logger: null
checkpoint_seconds: null
eval:
  interval: 0
  episodes: 1
  max_steps: 10
  epsilon: 0.0
  final_frames: 0
  stop_at: null
device: cpu
threads: 1
precision: float32
update_mode: traced
warmup_frames: 20
round_frames: 20
buffer_size: 40
normalize_observations: true
normalize_rewards: true
reward_floor: 0.0
clip_rewards: false
terminal_on_life_loss: false
share_encoder: true
augment:
  intensity: 0.0
  shift: 0
learner: sac
uncertainty: value
gate: none
cost: null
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
repeat_actions: false
calibrate: true
rewards: exact
exploiter:
  hidden:
  - 4
  members: 2
  lr: 0.00073
  adam_eps: 1.0e-08
  max_grad_norm: 0.0
  batch_size: 4
  update_interval: 4.0
  mask_probability: 0.0
  prior_scale: 0.0
  gamma: 0.99
  n_steps: 5
  tau: 0.02
  double: true
  dueling: false
  epsilon: 0.0
  temperature: 0.02
  adapt_temperature: true
  action_noise: 0.1
  policy_delay: 2
  epsilon_frames: 0
  pessimistic_actor: true
  gap_gain: 0.0
explorer:
  hidden:
  - 64
  - 64
  members: 2
  lr: 0.001
  adam_eps: 1.0e-08
  max_grad_norm: 0.0
  batch_size: 64
  update_interval: 4.0
  mask_probability: 0.0
  prior_scale: 0.0
  gamma: 0.95
  n_steps: 1
  tau: 0.02
  double: true
  dueling: false
  epsilon: 0.0
  temperature: 0.05
  adapt_temperature: false
  action_noise: 0.5
  policy_delay: 2
  backup_entropy: false
  task_weight: 0.0
switcher:
  hidden:
  - 64
  - 64
  members: 1
  lr: 0.001
  adam_eps: 1.0e-08
  max_grad_norm: 0.0
  batch_size: 64
  update_interval: 4.0
  mask_probability: 0.0
  prior_scale: 0.0
  gamma: 0.9
  n_steps: 1
  tau: 0.02
  double: true
  dueling: false
  epsilon: 0.02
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
