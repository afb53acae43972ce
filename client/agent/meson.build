agent_dependencies = [libsbx, dependency('libcurl'), dependency('yaml-0.1'), dependency('threads'), cc.find_library('m')]

agent = declare_dependency(
  link_with: static_library(
    'agent',
    files(
      'anthropic.c',
      'batch.c',
      'build.c',
      'bundle.c',
      'channel.c',
      'collect.c',
      'confirm.c',
      'conversation.c',
      'display.c',
      'episode.c',
      'folder.c',
      'http.c',
      'inside.c',
      'interrupt.c',
      'launch.c',
      'loop.c',
      'model.c',
      'openai.c',
      'options.c',
      'page.c',
      'prompt.c',
      'provider.c',
      'replay.c',
      'report.c',
      'results.c',
      'rows.c',
      'run.c',
      'secret.c',
      'task.c',
      'text.c',
      'text_calls.c',
      'workspace.c',
      'yaml_json.c',
    ),
    dependencies: agent_dependencies,
  ),
  dependencies: agent_dependencies,
)

executable('sbx-agent', 'main.c', dependencies: agent, install: true)
install_subdir('examples', install_dir: data_dir, exclude_directories: ['__pycache__'])
install_man('sbx-agent.1')
