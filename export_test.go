package berth

// ChangePod lets a test act in the middle of a plan.
var ChangePod = (*Node).changePod
