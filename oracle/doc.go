// Package oracle checks what sledmesh sends to model providers against the providers' own SDKs.
// It holds only tests. It is a module of its own because the SDKs take minutes to compile, and
// nothing else needs them.
package oracle
