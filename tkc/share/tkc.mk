# Rules that turn .tk files into objects, for GNU Make 4.3 or later.
#
#     TKC_SOURCES = matmul.tk softmax.tk
#     TKC_FLAGS = --target sm_80,sm_90,gfx942
#     include $(shell tkc where make)
#
#     CPPFLAGS += $(TKC_CPPFLAGS)
#     LDLIBS += $(TKC_LDLIBS)
#     app: app.o $(TKC_OBJECTS)
#     app.o: $(TKC_HEADERS)
#
# Set these before the `include`. TKC_FLAGS_matmul adds flags for matmul.tk alone. With
# TKC_LIBRARY = name, all the sources make one object, and one header name.h.

ifeq ($(filter grouped-target,$(.FEATURES)),)
$(error the rules of tkc need GNU Make 4.3 or later)
endif

TKC ?= tkc
TKC_OUT ?= build
TKC_CFLAGS ?= -O2 -fPIC
TKC_PTXAS ?=
TKC_LIBRARY ?=

tkc_stem = $(basename $(notdir $1))
tkc_stems := $(addprefix $(TKC_OUT)/,$(call tkc_stem,$(TKC_SOURCES)))

tkc_library := $(addprefix $(TKC_OUT)/,$(TKC_LIBRARY))
tkc_units := $(or $(tkc_library),$(tkc_stems))

TKC_MANIFESTS := $(tkc_stems:=.yaml)
TKC_HEADERS := $(tkc_units:=.h)
TKC_OBJECTS := $(tkc_units:=.o)
TKC_CPPFLAGS := -I$(TKC_OUT)
TKC_LDLIBS := -ldl -pthread

ifneq ($(words $(tkc_stems)),$(words $(sort $(tkc_stems))))
$(error two files in TKC_SOURCES have the same name, so one's outputs would replace the other's)
endif

# Make or the shell would take these for syntax, and `a>b.tk` would even empty the file `b.tk`.
tkc_syntax := , ; : = \# $$ \ ' " ` & | < > ( )
tkc_found := $(foreach each,$(tkc_syntax),\
    $(findstring $(each),$(TKC_SOURCES) $(TKC_OUT) $(TKC_LIBRARY)))
tkc_found := $(strip $(tkc_found) $(findstring %,$(tkc_stems) $(TKC_LIBRARY)))
ifneq ($(tkc_found),)
$(error TKC_SOURCES, TKC_OUT and TKC_LIBRARY cannot have these characters: $(tkc_found))
endif
ifneq ($(word 2,$(TKC_LIBRARY)),)
$(error TKC_LIBRARY must be one name)
endif

tkc_default_goal := $(.DEFAULT_GOAL)
tkc_ptxas := $(if $(TKC_PTXAS),--ptxas $(TKC_PTXAS))
tkc_fingerprint := $(shell $(TKC) fingerprint $(tkc_ptxas))
tkc_comma := ,
tkc_emit := $(if $(TKC_LIBRARY),cubin$(tkc_comma)spv$(tkc_comma)hsaco,c)
tkc_command = $(strip $(TKC) compile $1 -o $(TKC_OUT) --emit $(tkc_emit) $(tkc_ptxas) \
    $(TKC_FLAGS) $(TKC_FLAGS_$(call tkc_stem,$1)) --depfile $(TKC_OUT)/$(call tkc_stem,$1).tk.d)
# A `+` lends a recipe the jobserver, but would also run it under -n, -q and -t.
tkc_is_dry = $(strip $(foreach each,n q t,$(findstring $(each),$(firstword -$(MAKEFLAGS)))))
tkc_share_jobs = $(if $(tkc_is_dry),,+)
tkc_record = $(tkc_fingerprint): $(call tkc_command,$1)

# $1 is the source, and $2 its outputs without their suffix.
define tkc_rules
# The command is kept in a file with tkc's fingerprint, so that new flags or a new tkc rebuild.
# The depfile of another command is of no use, and may name a source that has moved.
ifeq ($$(file <$2.tk.command),$$(call tkc_record,$1))
-include $2.tk.d
else
.PHONY: $2.tk.command
endif
$2.tk.command:
	@mkdir -p $$(@D)
	@printf '%s\n' '$$(subst ','\'',$$(call tkc_record,$1))' > $$@

# One run makes them all, which is what keeps `make -j` safe.
$2.yaml $(if $(TKC_LIBRARY),,$2.h $2.c) &: $1 $2.tk.command
	$$(tkc_share_jobs)$$(call tkc_command,$1)

# The manifest is written last, so a compile that was killed is run again.
$(or $(tkc_library),$2).o: $2.yaml
endef

$(foreach source,$(TKC_SOURCES),\
    $(eval $(call tkc_rules,$(source),$(TKC_OUT)/$(call tkc_stem,$(source)))))

ifneq ($(TKC_LIBRARY),)
# The list of manifests is kept in a file, so that dropping a source links again.
ifneq ($(file <$(tkc_library).tk.link),$(TKC_MANIFESTS))
.PHONY: $(tkc_library).tk.link
endif
$(tkc_library).tk.link:
	@mkdir -p $(@D)
	@printf '%s\n' '$(TKC_MANIFESTS)' > $@

$(tkc_library).h $(tkc_library).c &: $(TKC_MANIFESTS) $(tkc_library).tk.link
	$(TKC) link $(TKC_MANIFESTS) --name $(TKC_LIBRARY) -o $(TKC_OUT)
endif

$(TKC_OBJECTS): %.o: %.c %.h
	$(CC) $(CFLAGS) $(TKC_CFLAGS) -c $< -o $@

.DEFAULT_GOAL := $(tkc_default_goal)
