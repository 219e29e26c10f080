package finding

// The findings that only kvtune plan gives.
const (
	DoesNotFit      ID = "does-not-fit"
	ColocatedBetter ID = "colocated-better"
)
