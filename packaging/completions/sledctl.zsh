#compdef sledctl
# sledctl prints its own completions when COMP_LINE is set.
local -a matches
matches=(${(f)"$(COMP_LINE="${words[1,CURRENT]}" sledctl)"})
compadd -a matches || _files
