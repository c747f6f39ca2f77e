-- Ends a membership.
forget(ARGV[1], ARGV[2])
return 1
