function __fullwarp_words
    set -l words (commandline -opc)
    set -l begun (commandline -ct)
    $words[1] complete-words $words[2..] "$begun" 2>/dev/null
end
complete -c fullwarp -n 'count (__fullwarp_words) >/dev/null' -f -a '(__fullwarp_words)'
