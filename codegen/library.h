/* LLVM's C interface, as a table of functions: `llvm.BuildAdd` is LLVMBuildAdd. The library is loaded at the first
 * compilation, since it takes some 200 MB of address space and aborts if memory runs out while it starts. */
#pragma once
#include "runtime/error.h"
#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/Error.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Object.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm-c/blake3.h>

// clang-format off
#define EACH_LLVM_FUNCTION(F)                                                                                          \
    F(LLVM, AddAttributeAtIndex) F(LLVM, AddCallSiteAttribute) F(LLVM, AddFunction) F(LLVM, AddGlobal)                 \
    F(LLVM, AddIncoming) F(LLVM, AddTargetDependentFunctionAttr) F(LLVM, AppendBasicBlockInContext)                    \
    F(LLVM, ArrayType2) F(LLVM, BuildAlloca) F(LLVM, BuildAnd) F(LLVM, BuildBinOp) F(LLVM, BuildBitCast)               \
    F(LLVM, BuildBr) F(LLVM, BuildCall2) F(LLVM, BuildCast) F(LLVM, BuildCondBr) F(LLVM, BuildExtractElement)          \
    F(LLVM, BuildExtractValue) F(LLVM, BuildFCmp) F(LLVM, BuildFNeg) F(LLVM, BuildGEP2) F(LLVM, BuildICmp)             \
    F(LLVM, BuildInsertElement) F(LLVM, BuildIntCast2) F(LLVM, BuildIsNull) F(LLVM, BuildLoad2) F(LLVM, BuildNSWAdd)   \
    F(LLVM, BuildOr) F(LLVM, BuildPhi) F(LLVM, BuildRet) F(LLVM, BuildRetVoid) F(LLVM, BuildSelect) F(LLVM, BuildShl)  \
    F(LLVM, BuildShuffleVector) F(LLVM, BuildStore) F(LLVM, BuildTruncOrBitCast) F(LLVM, BuildUnreachable)             \
    F(LLVM, BuildXor) F(LLVM, BuildZExtOrBitCast) F(LLVM, ConstAllOnes) F(LLVM, ConstGEP2) F(LLVM, ConstInt)           \
    F(LLVM, ConstNull) F(LLVM, ConstReal) F(LLVM, ConstStringInContext2) F(LLVM, ConstVector) F(LLVM, ConsumeError)    \
    F(LLVM, ContextCreate) F(LLVM, ContextDispose) F(LLVM, CreateBinary) F(LLVM, CreateBuilderInContext)               \
    F(LLVM, CreateEnumAttribute) F(LLVM, CreateMemoryBufferWithMemoryRange)                                            \
    F(LLVM, CreateMemoryBufferWithMemoryRangeCopy) F(LLVM, CreatePassBuilderOptions) F(LLVM, CreateStringAttribute)    \
    F(LLVM, CreateTargetDataLayout) F(LLVM, CreateTargetMachine) F(LLVM, DisposeBinary) F(LLVM, DisposeBuilder)        \
    F(LLVM, DisposeErrorMessage) F(LLVM, DisposeMemoryBuffer) F(LLVM, DisposeMessage) F(LLVM, DisposeModule)           \
    F(LLVM, DisposePassBuilderOptions) F(LLVM, DisposeSectionIterator) F(LLVM, DisposeSymbolIterator)                  \
    F(LLVM, DisposeTargetData) F(LLVM, DisposeTargetMachine) F(LLVM, DoubleTypeInContext) F(LLVM, FloatTypeInContext)  \
    F(LLVM, FunctionType) F(LLVM, GetBasicBlockParent) F(LLVM, GetBasicBlockTerminator) F(LLVM, GetBufferSize)         \
    F(LLVM, GetBufferStart) F(LLVM, GetCastOpcode) F(LLVM, GetEnumAttributeKindForName) F(LLVM, GetErrorMessage)       \
    F(LLVM, GetFirstFunction) F(LLVM, GetHostCPUFeatures) F(LLVM, GetHostCPUName) F(LLVM, GetInlineAsm)                \
    F(LLVM, GetInsertBlock) F(LLVM, GetIntrinsicDeclaration) F(LLVM, GetLinkage) F(LLVM, GetMDKindIDInContext)         \
    F(LLVM, GetModuleContext) F(LLVM, GetNamedFunction) F(LLVM, GetNamedGlobal) F(LLVM, GetNextFunction)               \
    F(LLVM, GetParam) F(LLVM, GetPoison) F(LLVM, GetSymbolName) F(LLVM, GetTargetFromTriple) F(LLVM, GetVectorSize)    \
    F(LLVM, GetVersion) F(LLVM, GlobalGetValueType) F(LLVM, HalfTypeInContext) F(LLVM, BFloatTypeInContext) F(LLVM, Int32TypeInContext)             \
    F(LLVM, IntTypeInContext) F(LLVM, IsDeclaration) F(LLVM, LookupIntrinsicID) F(LLVM, MDNodeInContext2)              \
    F(LLVM, MDStringInContext2) F(LLVM, MetadataAsValue) F(LLVM, ModuleCreateWithNameInContext)                        \
    F(LLVM, MoveBasicBlockAfter) F(LLVM, MoveToContainingSection) F(LLVM, MoveToNextSymbol)                            \
    F(LLVM, ObjectFileCopySectionIterator) F(LLVM, ObjectFileCopySymbolIterator)                                       \
    F(LLVM, ObjectFileIsSectionIteratorAtEnd) F(LLVM, ObjectFileIsSymbolIteratorAtEnd) F(LLVM, OrcAbsoluteSymbols)     \
    F(LLVM, OrcCreateLLJIT) F(LLVM, OrcDisposeLLJIT) F(LLVM, OrcDisposeMaterializationUnit)                            \
    F(LLVM, OrcExecutionSessionSetErrorReporter) F(LLVM, OrcJITDylibDefine) F(LLVM, OrcLLJITAddObjectFile)             \
    F(LLVM, OrcLLJITGetExecutionSession) F(LLVM, OrcLLJITGetMainJITDylib) F(LLVM, OrcLLJITLookup)                      \
    F(LLVM, OrcLLJITMangleAndIntern) F(LLVM, PointerTypeInContext) F(LLVM, PositionBuilderAtEnd)                       \
    F(LLVM, PrintModuleToString) F(LLVM, RunPasses) F(LLVM, SetAlignment) F(LLVM, SetGlobalConstant)                   \
    F(LLVM, SetInitializer) F(LLVM, SetLinkage) F(LLVM, SetMetadata) F(LLVM, SetModuleDataLayout) F(LLVM, SetOrdering) \
    F(LLVM, SetTarget) F(LLVM, SetTargetMachineFastISel) F(LLVM, StructTypeInContext)                                  \
    F(LLVM, TargetMachineEmitToMemoryBuffer) F(LLVM, TypeOf)                                                           \
    F(LLVM, ValueAsMetadata) F(LLVM, VectorType) F(LLVM, VerifyModule) F(LLVM, VoidTypeInContext)                      \
    F(LLVM, ContextSetDiscardValueNames) F(LLVM, ParseCommandLineOptions)                                              \
    F(LLVM, ContextSetDiagnosticHandler) F(LLVM, GetDiagInfoDescription) F(LLVM, GetDiagInfoSeverity)                  \
    F(LLVM, AddGlobalInAddressSpace) F(LLVM, SetFunctionCallConv)                                                      \
    F(LLVM, GetSectionName) F(LLVM, GetSectionSize) F(LLVM, MoveToNextSection)                                         \
    F(llvm_, blake3_hasher_finalize) F(llvm_, blake3_hasher_init) F(llvm_, blake3_hasher_init_keyed)                   \
    F(llvm_, blake3_hasher_update)
// clang-format on

typedef struct llvm_functions {
#define DECLARE(prefix, name) __typeof__(prefix##name) *name;
    EACH_LLVM_FUNCTION(DECLARE)
#undef DECLARE
} llvm_functions;

/* Filled in once llvm_load has succeeded. After a failure it can be called again. */
extern llvm_functions llvm;
bool llvm_load(kn_error *error);
/* False if the host had loaded it first. */
bool llvm_is_ours(void);
/* Makes some 30 MB of its code no longer resident, which costs the next compilation a few milliseconds. */
void llvm_return_pages(void);

/* Around every use of LLVM, which has process-wide locks that a fork must not catch held. */
void llvm_enter(void);
void llvm_leave(void);
/* True if there is no error; else consumes it. */
bool llvm_succeeded(LLVMErrorRef failure, const char *doing, kn_error *error);
