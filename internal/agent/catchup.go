package agent

// CatchingUp is what a person or a model is told of an answer from a node that is loading the history.
const CatchingUp = "this sledmesh node is still catching up with the cluster's history: recent events may be missing"
