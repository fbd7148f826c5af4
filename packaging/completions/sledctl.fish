# sledctl prints its own completions when COMP_LINE is set.
complete -c sledctl -a '(env COMP_LINE=(commandline -cp | string collect) sledctl)'
