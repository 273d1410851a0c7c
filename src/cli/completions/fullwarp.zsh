#compdef fullwarp
_fullwarp() {
  local -a found=(${(f)"$(${~words[1]} complete-words "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else compset -P 1 '--*='; _files; fi
}
if [[ $funcstack[1] == _fullwarp ]]; then _fullwarp; else compdef _fullwarp fullwarp; fi
