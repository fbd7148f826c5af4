# sledctl prints its own completions when COMP_LINE is set.
complete -o default -C sledctl sledctl
