# A weighted multi-group 2PL without DIF, with TAM at its defaults: point estimates only.
#   Rscript r_tam.R pisa.csv
suppressMessages(library(TAM))
frame <- read.csv(commandArgs(TRUE)[1])
fit <- tam.mml.2pl(frame[startsWith(names(frame), "R")], group = frame$cnt,
                   pweights = frame$wgt, verbose = FALSE)
