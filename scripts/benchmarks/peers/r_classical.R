# Logistic regression DIF with R's glm: the two models of the usual test, for each item.
#   Rscript r_classical.R data.csv
frame <- read.csv(commandArgs(TRUE)[1])
group <- factor(frame[[1]])
score <- rowSums(frame[-1])
spent <- system.time(for (item in frame[-1]) {
  deviance(glm(item ~ score, binomial)) - deviance(glm(item ~ score * group, binomial))
})
cat(sprintf('{"cpu": %f, "wall": %f}\n', spent[[1]] + spent[[2]], spent[[3]]))
